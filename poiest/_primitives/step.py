"""What every step of a pipeline tells scikit-learn."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags

from poiest._primitives.parameters import Allowed
from poiest.exceptions import InputError

# Our names for the parameters that skorch and torch call otherwise.
_SYNONYMS = {"lr": "learning_rate", "weight_decay": "l2"}
_SKORCH_PREFIXES = ("module__", "optimizer__", "criterion__")


class Step(BaseEstimator):
    """An estimator that takes check-ins, as a table or as `Sequences`, not an array."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = []
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters by name, as in scikit-learn."""
        ours = self.get_params(deep=False)
        for name in params:
            if name.partition("__")[0] not in ours:
                raise unknown_parameter(type(self).__name__, name, ours)
        return super().set_params(**params)


def unknown_parameter(owner: str, name: str, known: Collection[str]) -> InputError:
    """Return the error for a parameter that is not known, naming the one meant."""
    meant = name
    for prefix in _SKORCH_PREFIXES:
        meant = meant.removeprefix(prefix)
    close = get_close_matches(_SYNONYMS.get(meant, meant), known, n=1, cutoff=0.8)
    return InputError(
        f"{owner} has no parameter {name!r}.",
        f"Did you mean {close[0]!r}?" if close else f"It has {sorted(known)}.",
        parameter=name,
    )


def leaves(step: Any) -> list[Any]:
    """Return the steps of a pipeline and of those inside it, less the empty ones."""
    if isinstance(step, Pipeline):
        return [leaf for _, inner in step.steps for leaf in leaves(inner)]
    return [] if step is None or step == "passthrough" else [step]


class SequenceTransformer(TransformerMixin, Step):
    """A transformer whose output is `Sequences`."""

    _allowed: ClassVar[dict[str, Allowed]] = {}

    def set_output(self, *, transform: Any = None) -> Self:
        """Do nothing, so that a pipeline's ``set_output`` reaches its earlier steps."""
        return self
