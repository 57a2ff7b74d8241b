"""What each command does."""

import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import poiest
from poiest._presets import BASELINES
from poiest._primitives.ids import Ids
from poiest._steps import own_steps, steps_of
from poiest.cli._output import FORMATS
from poiest.persistence._file import is_model_file
from poiest.recommenders import STRATEGIES

DEFAULT_MODEL = "mobility"
MODELS: dict[str, Any] = {
    "mobility": poiest.make_mobility,
    "sanst": poiest.make_sanst,
    "stuic-san": poiest.make_stuic_san,
    **{name: partial(poiest.make_baseline, name) for name in BASELINES},
}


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
    print(
        f"The last {len(test):,} of {len(checkins):,} simulated check-ins, all POIs ranked:"
    )
    print(FORMATS["table"](pd.DataFrame(scores).T.reset_index(names="model")))
    history = checkins[checkins["user"] == 0]
    evening = history["time"].max().ceil("D") + pd.Timedelta(hours=19)
    ranked = models["mobility"].predict_topk(history, k=5, at=evening, explain=True)
    print(f"Where will user 0 be on {evening:%A at %H:%M}?")
    print(
        FORMATS["table"](ranked[["rank", "name", "score", "visits", "reasons"]]), end=""
    )


def describe(args: Namespace) -> None:
    """Count a file's check-ins, and list problems in it."""
    checkins = _read(args)
    summary = poiest.describe_checkins(checkins).to_dict()
    problems = summary.pop("problems")
    if skipped := checkins.attrs.get("n_skipped"):
        problems["bad rows skipped"] = skipped
    summary["revisit_share"] = f"{summary['revisit_share']:.1%}"
    for name, value in summary.items():
        print(
            f"{name:15} {value:,}" if isinstance(value, int) else f"{name:15} {value}"
        )
    print("problems" if problems else f"{'problems':15} none found")
    for name, count in problems.items():
        print(f"  {count:,} {name}")


def fit(args: Namespace) -> None:
    """Fit a model to a file's check-ins, and save it."""
    output = Path(args.output).expanduser()
    inputs = [Path(name).expanduser() for name in (args.checkins, args.pois) if name]
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(
            f"--output must name a file in an existing folder, got {output}."
        )
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise ValueError(
            f"--output would overwrite the input {output}. Name another file."
        )
    if output.exists() and not (args.force or is_model_file(output)):
        raise ValueError(f"{output} is not a model file. Name another, or add --force.")
    poiest.save(
        _new_model(args).fit(_read(args)), output, histories=not args.no_histories
    )
    if not args.quiet:
        print(f"Saved {output}", file=sys.stderr)


def evaluate(args: Namespace) -> None:
    """Split a file in time and compare a model with counting, or score a saved model."""
    checkins = _read(args)
    protocol = {"negatives": args.negatives, "query_time": args.query_time}
    if args.saved is None:
        by_time = partial(poiest.split_by_time, test_size=args.test_size)
        split = poiest.split_last if args.test_size is None else by_time
        name = args.model or DEFAULT_MODEL
        counts = name in STRATEGIES and not args.set  # it is in the table anyway
        models = {} if counts else {name: _new_model(args)}
        table = poiest.compare(models, *split(checkins), **protocol).reset_index()
    elif args.model or args.set or args.test_size is not None:
        raise ValueError(
            "--saved scores all of FILE; leave out --model, --set and --test-size."
        )
    else:
        model = _load(args)
        scores = poiest.evaluate(model, checkins, **protocol)
        table = scores.to_frame().T.astype({"n_targets": int})
    print(FORMATS[args.format](table), end="")


def recommend(args: Namespace) -> None:
    """Rank the next POIs of users, from a history file or remembered check-ins."""
    model = _load(args)
    history, users = None, args.user
    if args.checkins is not None:
        history, users = _select(_read(args, history=True), args.user), None
    ranked = poiest.predict_topk(
        model,
        history,
        args.k,
        users=users,
        at=args.at,
        candidates=args.candidate,
        exclude_visited=args.exclude_visited,
        near=args.near,
        radius_km=args.radius_km,
        explain=args.explain,
    )
    if args.format != "map":
        print(FORMATS[args.format](ranked), end="")
        return
    X = steps_of(model).histories(history, users)
    if len(X) > 1:
        raise ValueError("A map shows one user. Choose one with --user.")
    visits = pd.DataFrame(
        X.pois.describe(X.poi) | {"time": X.time.view("datetime64[us]")}
    )
    print(poiest.plot_map(visits, ranked).get_root().render())


def _read(args: Namespace, *, history: bool = False) -> pd.DataFrame:
    return poiest.read_checkins(
        args.checkins,
        pois=args.pois,
        columns=dict(args.column),
        format=args.layout,
        history=history,
        dayfirst=args.dayfirst,
        time_format=args.time_format,
        on_bad_rows="skip" if args.skip_bad_rows else "error",
        encoding=args.encoding,
        sheet=args.sheet,
    )


def _load(args: Namespace) -> Any:
    """Load a model to read the reader's column names, whatever it was fitted on."""
    model = poiest.load(args.saved)
    own_steps(model).sequencer.set_params(columns=None)
    return model


def _new_model(args: Namespace) -> Any:
    model = MODELS[args.model or DEFAULT_MODEL](random_state=args.seed)
    if "verbose" in model[-1].get_params():
        model[-1].set_params(verbose=not args.quiet)
    for name, value in args.set:
        whole_name = "__" in name or name in model.named_steps
        model.set_params(**{name if whole_name else f"model__{name}": value})
    return model


def _select(history: pd.DataFrame, users: list[str] | None) -> pd.DataFrame:
    if users is None:
        return history
    if "user" not in history:
        raise ValueError("--user needs a user column in the history. Leave it out.")
    user, present = pd.factorize(history["user"])
    wanted = Ids.of(present).find(pd.Index(users), "--user")
    if (wanted < 0).any():
        raise ValueError(
            f"--user {users[wanted.argmin()]} has no check-ins in the history."
        )
    return history[np.isin(user, wanted)]
