"""How one area of the package declares what a model file stores of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from poiest.persistence._values import Record


class Codec(NamedTuple):
    """How one kind of value is taken apart into fields, and built from them."""

    cls: type
    fields: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]


def attributes(cls: type, names: str, build: Callable[..., Any] | None = None) -> Codec:
    """Return the codec of a value that is stored as the attributes named."""
    stored = names.split()
    return Codec(
        cls, lambda value: {n: getattr(value, n) for n in stored}, build or cls
    )


@dataclass(frozen=True)
class Area:
    """The stored classes of one area. Lists of names are separated by spaces."""

    # Beside its parameters, a fitted estimator stores these attributes.
    estimators: dict[type, str] = field(default_factory=dict)
    # A net stores the arguments and the weights of one of these.
    modules: tuple[type, ...] = ()
    # Other values, by the name of their kind in a file.
    codecs: dict[str, Codec] = field(default_factory=dict)
    # From format 2 to 3, by the record's kind or its estimator's name. Each changes its
    # record in place, after the records within it.
    from_format_2: dict[str, Callable[[Record], None]] = field(default_factory=dict)
