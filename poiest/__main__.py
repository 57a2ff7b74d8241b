"""``python -m poiest``."""

import sys

from poiest.cli import main

if __name__ == "__main__":
    sys.exit(main())
