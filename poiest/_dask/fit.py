"""Which pipelines can be fitted on a Dask DataFrame, and the order of the work."""

from collections.abc import Mapping
from typing import Any

from poiest._dask.census import take_census
from poiest._dask.histories import Encoder
from poiest._dask.partitions import open_partition
from poiest._dask.sample import Sample
from poiest._dask.sums import Items, snapshot_of_sample, sum_over_users
from poiest._data.sequences import Sequences
from poiest._engine.counts import count_moves
from poiest._primitives.parameters import check_parameter, check_parameters
from poiest._primitives.tally import Tally
from poiest._training.randomness import draw_seed
from poiest.exceptions import Argument, InputError, Text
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

    sequencer, model = _checked_steps(steps, params)
    _check_columns(table, sequencer)
    n_users = _ON_A_SAMPLE.get(type(model), 0) * int(getattr(model, "n_queries", 0))
    sample = Sample(n_users, draw_seed(model.random_state))
    with dask.config.set(_SETTINGS):
        table, memory, sample = take_census(table, sequencer, sample)
        table, pois = _read_again(table, sequencer), memory.pois
        encoder = Encoder.of(sequencer, memory, sample)
        if n_users:
            model._fit_snapshot(snapshot_of_sample([model], table, encoder, pois))
        else:
            model._fit(memory.everything)
            if model.strategy == "markov":
                sums = sum_over_users(table, encoder, _count_moves, pois)
                model.moves_ = Tally.of(*sums["moves"])
    sequencer.memory_ = memory
    model.n_pois_, model._fingerprint = len(pois), memory.fingerprint


def _count_moves(X: Sequences) -> dict[str, Items]:
    return {"moves": count_moves(X).items()}


def _checked_steps(steps: list[Any], params: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the sequencer and the model, if nothing needs all check-ins at once."""
    *before, model = steps or [None]
    if type(model) not in (*_ON_A_SAMPLE, CountingRecommender):
        raise _refusal(
            type(model).__name__,
            "Use make_mobility, make_discovery or a counting baseline,",
        )
    if others := [step for step in before if not isinstance(step, CheckinSequencer)]:
        cure = "Prepare the table first and leave the step out,"
        raise _refusal(f"The step {type(others[0]).__name__}", cure)
    if len(before) != 1:
        raise TypeError(
            "Expected a Pipeline with one CheckinSequencer before the model."
        )
    check_parameters(before[0])
    check_parameters(model)
    for name in [*params, *filter(vars(model).get, ["sequence_model"])]:
        raise _refusal(Argument(name), "Leave it out,", name)
    for group in getattr(model, "features", None) or ():
        kind = type(check_parameter("features", group, [FeatureGroup]))
        if kind not in (POIColumn, UserColumn) and kind.fit is not FeatureGroup.fit:
            what = f"{kind.__name__}, whose fit would see only a sample of the users,"
            raise _refusal(what, "Give it what it learns as a parameter,", "features")
    return before[0], model


def _refusal(
    what: str | Argument, cure: str, parameter: str | None = None
) -> InputError:
    problem: Text = [what, " cannot be used in a fit on a Dask DataFrame."]
    return InputError(problem, f"{cure} {_IN_MEMORY}", parameter=parameter)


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
