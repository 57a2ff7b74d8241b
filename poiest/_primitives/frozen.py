"""The base of the immutable values that hold arrays."""

from typing import Any

import numpy as np


class Frozen:
    """A frozen dataclass whose arrays are read-only and whose caches are not pickled."""

    __dataclass_fields__: Any

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()
