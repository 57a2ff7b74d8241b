"""Replacing a file of personal data in one step."""

import glob
import os
import shutil
import tempfile
from pathlib import Path

from poiest._primitives.warn import warn
from poiest.exceptions import InputError, InputWarning

_SUFFIX = ".part"
_RANDOM_PART = "????????"  # of the names that mkstemp makes


def write_atomically(path: Path, content: bytes, *, keep_access: bool = True) -> None:
    """Give a path its new content, or leave it as it was.

    A new file is for its owner alone. With ``keep_access``, one that replaces another
    takes its owner, group, mode and ACL. The copies that killed writers left are removed.
    """
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"The folder {path.parent} does not exist. Create it first."
        )
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file.", "Name a file to write.")
    prefix = f".{path.name}."
    handle, name = tempfile.mkstemp(_SUFFIX, prefix, path.parent)  # mode 0o600
    part = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            if keep_access and path.exists():
                _copy_access(path, part)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        others = list(path.parent.glob(glob.escape(prefix) + _RANDOM_PART + _SUFFIX))
        os.replace(part, path)
    except FileNotFoundError:
        # A write that ended meanwhile took our part for a leftover. It counts as later.
        if part.exists() or not path.exists():
            raise
    else:
        for other in others:
            other.unlink(missing_ok=True)
    finally:
        part.unlink(missing_ok=True)


def _copy_access(source: Path, target: Path) -> None:
    """Let the same accounts read a new file, as far as this account may decide that."""
    old, new = source.stat(), target.stat()
    try:
        # The group comes first, so that its rights never go to another.
        if new.st_gid != old.st_gid:
            os.chown(target, -1, old.st_gid)
        shutil.copystat(source, target)
        if new.st_uid != old.st_uid:
            os.chown(target, old.st_uid, -1)
    except PermissionError:
        warning = InputWarning(
            f"{source} cannot keep its owner and group, so some who read it may no "
            "longer be able to.",
            "Write it from its owner's account, as a member of its group.",
        )
        warn(warning)
