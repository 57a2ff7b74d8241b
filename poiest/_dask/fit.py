"""Which pipelines can be fitted on a Dask DataFrame, and the order of the work."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from poiest._bundle import ModelBundle
from poiest._dask.census import take_census
from poiest._dask.histories import Encoder, Sample
from poiest._dask.partitions import open_partition
from poiest._dask.sums import Items, snapshot_of_sample, sum_over_users
from poiest._data.sequences import Sequences
from poiest._engine.crowd import count_moves
from poiest._primitives.parameters import check_parameter, check_parameters
from poiest._primitives.step import leaves
from poiest._primitives.tally import Tally
from poiest._training.randomness import draw_seed
from poiest.exceptions import Argument, InputError, Text, UnsuitableDataError
from poiest.features import FeatureGroup, POIColumn, UserColumn
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders import (
    CountingRecommender,
    DiscoveryRecommender,
    MobilityRecommender,
)

# The models that train on a sample, and how many users each needs for one list.
_ON_A_SAMPLE = {MobilityRecommender: 1, DiscoveryRecommender: 4}
_IN_MEMORY = "or load the table into memory with .compute()."
# The POIs' ids are part of a graph, so that a lost worker can get them again.
_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "100 GB"}


def fit_distributed(steps: list[Any], table: Any, params: Mapping[str, Any]) -> None:
    """Fit a pipeline's steps in place; it will remember no history."""
    import dask
    import distributed  # noqa: F401  (or undoing _SETTINGS would delete its defaults)

    *before, last = steps or [None]
    parts = last.unfitted_parts() if isinstance(last, ModelBundle) else {"": last}
    models = _suitable([leaves(part)[-1] for part in parts.values()])
    sequencer = _checked_sequencer(before, params)
    _check_columns(table, sequencer)
    trained = [model for model in models if type(model) in _ON_A_SAMPLE]
    needed = [_ON_A_SAMPLE[type(model)] * int(model.n_queries) for model in trained]
    n_users = max(needed, default=0)
    sample = Sample(n_users, draw_seed((trained or models)[0].random_state))
    with dask.config.set(_SETTINGS):
        table, memory, sample = take_census(table, sequencer, sample)
        table, pois = _read_again(table, sequencer), memory.pois
        encoder = Encoder.of(sequencer, memory, sample)
        now = trained and snapshot_of_sample(trained, table, encoder, pois)

        def fit(part: Any) -> None:
            _check_model(model := leaves(part)[-1])
            if isinstance(model, CountingRecommender):
                model.fit(memory.everything)
                if model.strategy == "markov":
                    sums = sum_over_users(table, encoder, _count_moves, pois)
                    model.moves_ = Tally.of(*sums["moves"])
            else:
                model._fit_snapshot(now)

        if isinstance(last, ModelBundle):
            last._fit_parts(parts, fit)
        else:
            fit(last)
    sequencer.memory_ = memory
    last.n_pois_, last._fingerprint = len(pois), memory.fingerprint


def _count_moves(X: Sequences) -> dict[str, Items]:
    return {"moves": count_moves(X).items()}


def _suitable(models: list[Any]) -> list[Any]:
    """Return the models that need not see all check-ins at once; there must be one."""
    suitable = []
    for model in models:
        with suppress(UnsuitableDataError):
            suitable.append(_check_model(model))
    return suitable or [_check_model(models[0])]


def _check_model(model: Any) -> Any:
    if type(model) not in (*_ON_A_SAMPLE, CountingRecommender):
        cure = "Use make_mobility, make_discovery or a counting baseline,"
        raise _refusal(type(model).__name__, cure)
    check_parameters(model)
    if getattr(model, "sequence_model", None) is not None:
        raise _refusal(Argument("sequence_model"), "Leave it out,", "sequence_model")
    for group in getattr(model, "features", None) or ():
        kind = type(check_parameter("features", group, [FeatureGroup]))
        if kind not in (POIColumn, UserColumn) and kind.fit is not FeatureGroup.fit:
            what = f"{kind.__name__}, whose fit would see only a sample of the users,"
            raise _refusal(what, "Give it what it learns as a parameter,", "features")
    return model


def _checked_sequencer(
    before: list[Any], params: Mapping[str, Any]
) -> CheckinSequencer:
    """Return the one step before the model."""
    if others := [step for step in before if not isinstance(step, CheckinSequencer)]:
        cure = "Prepare the table first and leave the step out,"
        raise _refusal(f"The step {type(others[0]).__name__}", cure)
    if len(before) != 1:
        raise TypeError(
            "Expected a Pipeline with one CheckinSequencer before the model."
        )
    check_parameters(before[0])
    for name in params:  # the first is refused
        raise _refusal(Argument(name), "Leave it out,", name)
    return before[0]


def _refusal(
    what: str | Argument, cure: str, parameter: str | None = None
) -> InputError:
    problem: Text = [what, " cannot be used in a fit on a Dask DataFrame."]
    return UnsuitableDataError(problem, f"{cure} {_IN_MEMORY}", parameter=parameter)


def _check_columns(table: Any, sequencer: CheckinSequencer) -> None:
    """Refuse a missing column before anything is read."""
    empty = open_partition(table._meta, None, sequencer.columns)
    empty.check_mapped()
    for name in ("user", "poi", "time", *(sequencer.user_columns or ())):
        empty.column(name)
    empty.coordinates(required=False)


def _read_again(table: Any, sequencer: CheckinSequencer) -> Any:
    """Return the table without the columns that only the census needs."""
    empty = open_partition(table._meta, None, sequencer.columns)
    roles = {"user", "poi", "time", "end", "utc_offset"}
    needed = {*map(empty.name, roles), *(sequencer.user_columns or ())}
    return table[[name for name in table.columns if name in needed]]
