"""New models, and how good a model is: ``evaluate``, ``demo`` and ``update --report``."""

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import poiest
from poiest._api.steps import own_steps
from poiest._bundle import ModelBundle
from poiest._data.table import CheckinTable
from poiest._engine.targets import follows_fit
from poiest._presets import BASELINES
from poiest._questions import OPTIONS
from poiest.cli import _reading
from poiest.cli._asking import keywords_in, requests_in
from poiest.cli._messages import refuse_options, say
from poiest.cli._output import FORMATS
from poiest.cli._parser import DEFAULT_MODEL, OF_A_TARGET
from poiest.cli._saved import open_model, pipeline_of, read_for
from poiest.exceptions import InputError, LeakError
from poiest.io import counted
from poiest.metrics import NEW_PLACE_BASELINES, new_place_metrics, ranks_new_places
from poiest.model_selection import compare_values
from poiest.pipeline import Pipeline
from poiest.recommenders import STRATEGIES, BaseRecommender, CountingRecommender
from poiest.trips import TripPlanner

MAKERS: dict[str, Callable[..., Pipeline]] = {
    "mobility": poiest.make_mobility,
    "all": poiest.make_bundle,
    "sanst": poiest.make_sanst,
    "stuic-san": poiest.make_stuic_san,
    "discovery": poiest.make_discovery,
    "trip-planner": poiest.make_trip_planner,
    "forecaster": poiest.make_forecaster,
    **{name: partial(poiest.make_baseline, name) for name in BASELINES},
}
_METRICS = ["hit@10", "ndcg@10"]
_TRAINING = ["model", "set", "test_size", "min_visitors", "keep"]
_RANKING = ["negatives", "query_time", "diagnostics"]
_NO_INTERVALS = (
    "There are no intervals, because too few check-ins were held out to resample. "
    "Differences between the models may be chance. --test-size can hold out more; one "
    "person needs more than 20."
)

Tables = list[pd.DataFrame]  # of one model's scores, each with a row for every rival


def new_model(args: Namespace, catalogue: pd.DataFrame | None) -> Pipeline:
    """Return the model that the options of training ask for."""
    make = MAKERS[args.model or DEFAULT_MODEL]
    privacy = {} if args.min_visitors is None else {"min_visitors": args.min_visitors}
    of_finder = {k: v for k, v in args.set if k.partition("__")[0] == "visits"}
    given = {name: value for name, value in args.set if name not in of_finder}
    settings = {"pois": catalogue, "user_columns": args.keep or None, **privacy}
    settings |= {"random_state": args.seed, "verbose": not args.quiet}
    settings |= {"features": [poiest.UserColumn(name) for name in args.keep] or None}
    names = make(**given).get_params()
    known = {name.rpartition("__")[2] for name in names if "__" in name}
    model = make(**{name: settings[name] for name in settings.keys() & known} | given)
    if args.fixes:
        finder = poiest.VisitFinder(pois=catalogue, **privacy)
        model = Pipeline([("visits", finder), *model.steps])
    return model.set_params(**of_finder)


def evaluate(args: Namespace) -> None:
    """Split check-ins in time and compare a model with counting, or score a saved one."""
    protocol = keywords_in(args, {name: OPTIONS[name] for name in OF_A_TARGET})
    protocol |= {name: getattr(args, name) for name in _RANKING}
    if args.saved is not None:
        refuse_options(args, _TRAINING, "--saved scores a fitted model on all of FILE.")
        model, checkins = read_for(open_model(args.saved, args).pipeline, args)
    elif args.fixes:
        cure = "Find the visits with poiest visits, and evaluate on those."
        raise InputError("GPS fixes cannot be split without cutting stays.", cure)
    else:
        model = new_model(args, _reading.catalogue(args))
        checkins = _reading.checkins(args, keep=args.keep)

    def score(part: Pipeline) -> Tables:
        if not isinstance(part[-1], BaseRecommender):
            problem = "Only a model that ranks POIs is scored under these options."
            refuse_options(args, [*_RANKING, *OF_A_TARGET], problem)
        if args.saved is None:
            return _score_new(part, checkins, protocol | requests, args)
        return _score_saved(part, checkins, protocol | requests)

    with requests_in(args) as requests:
        scores = _of_each_part(model, score, args)
    _print_scores(scores, args.format)
    _explain(next(iter(scores.values()))[0], args)


def _of_each_part(
    model: Pipeline, score: Callable[[Pipeline], Tables], args: Namespace
) -> dict[str, Tables]:
    """Score a model or, by their names, those parts of a bundle that can be scored."""
    if not isinstance(bundle := model[-1], ModelBundle):
        return {"": score(model)}
    if hasattr(bundle, "left_out_"):
        parts = {name: model.part(name) for name in bundle.parts_}
    else:  # each answers as it would alone, so it can have the split that suits it
        parts = {
            name: Pipeline([*model.steps[:-1], ("model", part)])
            for name, part in bundle.unfitted_parts().items()
        }
    scores, errors = {}, {}
    settings = {name.rpartition("__")[2] for name, _ in getattr(args, "set", [])}
    for name, part in parts.items():
        try:
            scores[name] = score(part)
        except InputError as error:
            if isinstance(error, LeakError) or error.parameter in settings:
                raise
            errors[name] = error
    if not scores:
        raise next(iter(errors.values()))
    for name, reason in errors.items():
        say("note", f"The {name} part is not scored. {reason.problem}")
    return scores


def _score_new(
    model: Pipeline, checkins: pd.DataFrame, protocol: dict[str, Any], args: Namespace
) -> Tables:
    ranks = isinstance(model[-1], BaseRecommender)
    if args.test_size is not None:
        train, test = poiest.split_by_time(checkins, args.test_size)
    elif ranks and not ranks_new_places(model):
        train, test = poiest.split_last(checkins)
    else:
        train, test = poiest.split_by_time(checkins)
    if not ranks:
        return _beside_yardsticks(model.fit(train), test)
    if (requests := protocol.get("requests")) is not None:
        if len(requests) != len(checkins):
            sizes = f"{len(requests):,} requests for {len(checkins):,} check-ins"
            cure = "Give one for each, in the same order. Those of the held-out rows are used."
            raise InputError(f"There are {sizes}.", cure)
        protocol["requests"] = requests.iloc[test.index]
    name = args.model or DEFAULT_MODEL
    table = poiest.compare({name: model}, train, test, **protocol)
    if name in STRATEGIES and not args.set:  # it is in the table twice
        table = table.drop(f"{name} (baseline)")
    if not args.diagnostics:
        return [table.reset_index()]
    n_scores = table.columns.get_loc("fit_seconds") + 1
    parts = table.iloc[:, :n_scores], table.iloc[:, n_scores:]
    return [part.reset_index() for part in parts]


def _score_saved(model: Pipeline, test: Any, protocol: dict[str, Any]) -> Tables:
    try:
        if not isinstance(model[-1], BaseRecommender):
            return _beside_yardsticks(model, test)
        scores = poiest.evaluate(model, test, **protocol)
    except LeakError as error:
        cure = "Give later check-ins, or leave out --saved to split FILE and fit anew."
        raise LeakError(error.parts[0], cure) from None
    counts = scores.index.intersection(["n_users", "n_targets"])
    return [scores.to_frame().T.astype(dict.fromkeys(counts, int))]


def _explain(table: pd.DataFrame, args: Namespace) -> None:
    if args.negatives is not None:
        sampled = f"each target met up to {args.negatives:,} random POIs"
        caveat = "They cannot be compared with figures over all POIs."
        say("note", f"These figures are sampled: {sampled}. {caveat}")
    if "gain_low" in table and table["gain_low"].isna().all():
        say("note", _NO_INTERVALS)


def _print_scores(scores: dict[str, Tables], format: str) -> None:
    """Print tables one below the other, or joined. A bundle's are told by their ``part``."""
    if format == "table":
        blocks = [
            f"{part}:\n" * bool(part) + "\n".join(map(FORMATS[format], tables))
            for part, tables in scores.items()
        ]
        print("\n".join(blocks), end="")
        return
    joined = {part: _side_by_side(tables) for part, tables in scores.items()}
    if (table := joined.get("")) is None:
        table = pd.concat(joined, names=["part"]).reset_index(0).convert_dtypes()
    print(FORMATS[format](table), end="")


def _side_by_side(tables: Tables) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    by_model = [table.set_index("model") for table in tables]
    return pd.concat(by_model, axis=1).reset_index()


def _beside_yardsticks(model: Pipeline, test: Any) -> Tables:
    """Return the scores of a trip planner or a forecaster, and of its simple rivals."""
    if isinstance(model[-1], TripPlanner):
        return [poiest.evaluate_trips(model, test).reset_index(names="model")]
    try:
        report = poiest.evaluate_forecasts(model, test)
    except InputError as error:
        if error.parameter not in ("length", "every"):
            raise
        cure = "The windows are whole days. Hold out another span of time."
        raise InputError(error.parts[0], cure) from None
    footfall = report.footfall.add_prefix("footfall_")
    tables = [report.visits, footfall, report.whereabouts.add_prefix("whereabouts_")]
    return [table.reset_index(names="model") for table in tables if len(table)]


def report_on_batch(pipeline: Pipeline, table: Any, args: Namespace) -> None:
    """Print how well a model foresaw a batch. One that cannot be scored stops no update."""
    model = pipeline_of(pipeline, with_finder=False)
    checkins = own_steps(pipeline).prepare(table)
    try:
        new = _after_the_fitted(model, checkins)
        if n_old := len(checkins) - len(new):
            left_out = f"The report leaves out {counted(n_old, 'check-in')}"
            say("note", f"{left_out} that the model has or had, or that came late.")
        if len(new):
            scores = _of_each_part(model, partial(_beside_baselines, test=new), args)
            _print_scores(scores, args.format or "table")
    except InputError as error:
        say("note", f"The check-ins could not be scored. {error.problem}")


def _after_the_fitted(model: Pipeline, checkins: pd.DataFrame) -> pd.DataFrame:
    """Return, in time order, the rows that are not retried, late or a forgotten user's."""
    sequencer = own_steps(model).sequencer
    is_forgotten = sequencer.is_forgotten(CheckinTable(checkins, sequencer.columns))
    checkins = checkins[~is_forgotten]
    if not len(checkins):
        return checkins
    X = own_steps(model).transform(checkins)
    later = np.flatnonzero(follows_fit(X))
    in_order = np.argsort(X.time[X.queries.stop[later]], kind="stable")
    return checkins.iloc[later[in_order]]


def _beside_baselines(model: Pipeline, test: pd.DataFrame) -> Tables:
    """Return what `compare` would, but for a model that is fitted already."""
    if not isinstance(model[-1], BaseRecommender):
        return _beside_yardsticks(model, test)
    sequencer, of_new_places = own_steps(model).sequencer, ranks_new_places(model)
    rivals: dict[str, Any] = {name: CountingRecommender(name) for name in STRATEGIES}
    if of_new_places:
        rivals = {"popularity": NEW_PLACE_BASELINES["popularity"]()}
    models = {"model": model}
    for name, rival in rivals.items():
        steps = [("sequence", sequencer), ("model", rival.fit(sequencer.sequences_))]
        models[name] = Pipeline(steps)
    if of_new_places:
        rows = {
            n: new_place_metrics(m, test, _METRICS, beside=[model])[0]
            for n, m in models.items()
        }
        table = compare_values(rows, "popularity", _METRICS, 1000, 0.95, random_state=0)
        n_targets = rows["model"]["n_targets"].sum()
    else:
        rows = {name: poiest.rank_targets(one, test) for name, one in models.items()}
        table = poiest.compare_ranks(rows, "frequency", metrics=_METRICS)
        n_targets = len(rows["model"])
    return [table.assign(n_targets=n_targets).reset_index()]


def demo(args: Namespace) -> None:
    """Train, evaluate and recommend on a simulated city."""
    checkins = poiest.make_checkins()
    train, test = poiest.split_by_time(checkins)
    models = {
        "stuic-san": poiest.make_stuic_san(max_epochs=10, verbose=1, random_state=0),
        "sanst": poiest.make_sanst(max_epochs=10, verbose=1, random_state=0),
        "mobility": poiest.make_mobility(max_epochs=5, verbose=1, random_state=0),
        "frequency": poiest.make_baseline("frequency"),
    }
    scores = {}
    for name, model in models.items():
        print(f"Fitting {name}", file=sys.stderr)
        scores[name] = poiest.evaluate(model.fit(train), test, k=10).drop("n_targets")
    held_out = f"The last {len(test):,} of {len(checkins):,} simulated check-ins"
    print(f"{held_out}, all POIs ranked:")
    print(FORMATS["table"](pd.DataFrame(scores).T.reset_index(names="model")))
    history = checkins[checkins["user"] == 0]
    evening = history["time"].max().ceil("D") + pd.Timedelta(hours=19)
    ranked = models["mobility"].predict_topk(history, k=5, at=evening, explain=True)
    print(f"Where will user 0 be on {evening:%A at %H:%M}?")
    shown = ranked[["rank", "name", "score", "visits", "reasons"]]
    print(FORMATS["table"](shown), end="")
