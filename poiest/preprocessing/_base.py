"""What the transformers that return `Sequences` share."""

from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator, TransformerMixin

from poiest._primitives.parameters import Allowed


class SequenceTransformer(TransformerMixin, BaseEstimator):
    """A transformer whose output is `Sequences`."""

    _allowed: ClassVar[dict[str, Allowed]] = {}

    def set_output(self, *, transform: Any = None) -> Self:
        """Do nothing, so that a pipeline's ``set_output`` reaches its earlier steps."""
        return self
