"""Measure poiest's models under two protocols of the next-POI literature."""

import sys
import time
from dataclasses import replace
from statistics import fmean

import joblib
import pandas as pd
from experiment import Experiment, settings
from sklearn.base import clone

import poiest
from poiest import EvaluationProtocol, add_sessions

METRICS = ["hit@5", "hit@10", "mrr", "hit@1"]  # the last one gives the gain
REPEATED = {"mobility"}  # once for each seed; the others are fitted once
MODELS = {
    "frequency": poiest.make_baseline("frequency"),
    "sanst": poiest.make_sanst(),
    "sanst, pointer": poiest.make_sanst(pointer=True),
    "stuic_san": poiest.make_stuic_san(),
    "stuic_san, pointer": poiest.make_stuic_san(pointer=True),
    "mobility": poiest.make_mobility(),
}


def with_own_columns(experiment, *names):
    """Return the check-ins with these columns of their file, or None if it lacks one."""
    try:
        return poiest.read_checkins(experiment.args.checkins, keep=list(names))
    except poiest.InputError:
        return None


def session_split(experiment):
    """Return training, validation and test rows, by the file's own marks if it has any."""
    if (checkins := with_own_columns(experiment, "session", "part")) is not None:
        print("The sessions and the split are the file's.")
        return [
            checkins[checkins["part"] == p] for p in ("train", "validation", "test")
        ]
    if (checkins := with_own_columns(experiment, "trajectory_id")) is not None:
        print("The sessions are those of the file's trajectory_id.")
        checkins = checkins.rename(columns={"trajectory_id": "session"})
    else:
        print("The sessions are cut at gaps over 24 hours, and have 3 or more rows.")
        checkins, _ = add_sessions(
            experiment.checkins, "24h", min_length=3, return_report=True
        )
    return poiest.split_by_time(checkins, 0.1, validation_size=0.1)


def sessions(experiment):
    """The last check-in of each session, as in GETNext, STHGCN and LLM4POI."""
    protocol = EvaluationProtocol(targets="last_of_session", known_only=True)
    own_session = replace(protocol, history="session")
    protocols = {"sessions": protocol, "sessions_short_history": own_session}
    measure(experiment, protocols, *session_split(experiment))


def gnpr_sid(experiment):
    """The last check-in of each fitted user who later visits a fitted POI."""
    train, rest = poiest.split_by_time(experiment.checkins, 0.2)
    known = rest["user"].isin(train["user"]) & rest["poi"].isin(train["poi"])
    test = rest[rest["user"].isin(rest["user"][known])]
    protocol = EvaluationProtocol(targets="last_of_user", max_history=49)
    measure(experiment, {"gnpr_sid": protocol}, train, None, test)


def fit_and_rank(key, pipe, protocols, train, validation, test):
    """Return the CPU seconds of a fit, and ranks by (protocol, told the time)."""
    start = time.process_time()
    pipe = clone(pipe).fit(train)
    seconds = time.process_time() - start
    print(f"Fitted {pipe[-1]!r} in {seconds:.0f} s", file=sys.stderr)
    return seconds, {
        (stem, told): poiest.rank_targets(
            pipe, test, protocol=protocol, validation=validation, query_time=told
        )
        for stem, protocol in protocols.items()
        for told in {False, pipe[-1].reads_time}
    }


def measure(experiment, protocols, *parts):
    """Fit the models, and write a table for each protocol."""
    checkins = pd.concat(parts)
    data = joblib.hash(pd.util.hash_pandas_object(checkins).to_numpy())
    ignored = ["pipe", "train", "validation", "test"]
    fit = joblib.delayed(experiment.memory.cache(fit_and_rank, ignore=ignored))
    runs = [
        (name, experiment.prepare(pipe, seed))
        for name, pipe in MODELS.items()
        for seed in range(experiment.args.seeds if name in REPEATED else 1)
    ]
    done = joblib.Parallel(experiment.args.jobs, batch_size=1)(
        fit((data, settings(pipe)), pipe, protocols, *parts) for _, pipe in runs
    )
    print(f"{len(parts[0]):,} of {len(checkins):,} check-ins were fitted.")
    for stem in protocols:
        experiment.write(stem, tabulate(stem, [name for name, _ in runs], done))


def tabulate(stem, names, done):
    """Return one protocol's table, with each model's seeds averaged."""
    ranks, seconds = {}, {}
    for name, (cost, ranked) in zip(names, done, strict=True):
        for told, row in [(False, name), (True, f"{name}, told the time")]:
            if (stem, told) in ranked:
                ranks.setdefault(row, []).append(ranked[stem, told])
                seconds.setdefault(row, []).append(cost)
    return poiest.compare_ranks(ranks, "frequency", metrics=METRICS).assign(
        seconds=pd.Series({row: fmean(costs) for row, costs in seconds.items()}),
        n_targets=len(ranks["frequency"][0]),
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sessions, gnpr_sid)}
    experiment = Experiment(__doc__, list(parts))
    for name in experiment.args.parts:
        parts[name](experiment)
