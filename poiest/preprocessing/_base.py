"""What the transformers that return `Sequences` share."""

from typing import Any, ClassVar, Self

from sklearn.base import TransformerMixin

from poiest._primitives.parameters import Allowed
from poiest._primitives.step import Step


class SequenceTransformer(TransformerMixin, Step):
    """A transformer whose output is `Sequences`."""

    _allowed: ClassVar[dict[str, Allowed]] = {}

    def set_output(self, *, transform: Any = None) -> Self:
        """Do nothing, so that a pipeline's ``set_output`` reaches its earlier steps."""
        return self
