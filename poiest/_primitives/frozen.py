"""Immutable values that hold arrays, and caches of what is derived from them."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

Source = TypeVar("Source")
Result = TypeVar("Result")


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


def per_object(derive: Callable[[Source], Result]) -> Callable[[Source], Result]:
    """Cache what a function derives from an immutable object, while that object lives.

    The result must not refer to the object, or neither would ever be freed.
    """
    results: WeakKeyDictionary[Source, Result] = WeakKeyDictionary()

    @wraps(derive)
    def cached(source: Source) -> Result:
        try:
            return results[source]
        except KeyError:
            return results.setdefault(source, derive(source))

    return cached
