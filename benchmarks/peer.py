"""poiest beside other libraries' SASRec and FPMC: accuracy, and the time to reach it.

    python -m venv .venv-rectools
    .venv-rectools/bin/pip install "rectools[torch]" "pyarrow<21"
    python -m venv .venv-recbole
    .venv-recbole/bin/pip install recbole==1.2.1 "setuptools<80" "numpy<2" "pandas<3" "pyarrow<21"
    python benchmarks/peer.py CHECKINS --parts poiest rectools recbole answers

Each user's last check-in is the test, and the one before it is for validation. A peer
trains with each of its settings until validation stops improving. Validation chooses
its setting and its epoch, and its time leaves out validating and all later epochs.
poiest has its defaults, and its time is the whole `fit`. Times are CPU seconds.
Finished runs are kept in --out, so a stopped script goes on where it was.
"""

import argparse
import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from measure import cpu_seconds, time_to_answer

import poiest
from poiest._presets import BASELINES

OURS = {
    "sasrec": partial(poiest.make_baseline, "sasrec"),
    "fpmc": partial(poiest.make_baseline, "fpmc"),
    "sanst": poiest.make_sanst,
    "stuic-san": poiest.make_stuic_san,
}
RECTOOLS = {
    "n_factors": 64,
    "n_blocks": 1,
    "n_heads": 1,
    "session_max_len": 100,
    "batch_size": 32,
    "lr": 0.01,
    "dropout_rate": 0.2,
    "loss": "softmax",
}
FPMC = {"MAX_ITEM_LIST_LENGTH": 1, "train_batch_size": 2048, "learning_rate": 0.003}
SASREC = {
    "MAX_ITEM_LIST_LENGTH": 50,
    "n_layers": 1,
    "n_heads": 1,
    "inner_size": 64,
    "attn_dropout_prob": 0.0,
    "train_batch_size": 256,
    "learning_rate": 0.003,
}
# For each library and model: the epochs without a gain that end a run, the first
# settings, and the changes to them that are tried.
PEERS = {
    "rectools": {"SASRec": (5, RECTOOLS, [{}, {"dropout_rate": 0.5}, {"lr": 0.003}])},
    "recbole": {
        "FPMC": (5, FPMC, [{}, {"weight_decay": 1e-6}, {"weight_decay": 1e-5}]),
        "SASRec": (2, SASREC, [{}, {"hidden_dropout_prob": 0.2}]),
    },
}


def run_peer(library, folder, **job):
    """Return what a peer's script reports, which runs in the peer's own environment."""
    script = Path(__file__).resolve().with_name(f"peer_{library}.py")
    done = subprocess.run(
        [Path(getattr(args, library)).absolute(), script, json.dumps(job)],
        cwd=folder,
        env=os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"},
        stdout=subprocess.PIPE,
        check=True,
        text=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def remembered(key, run):
    """Return a run's result from the file of results, to which a new one is added."""
    file = args.out / f"{Path(args.checkins).stem}_peers.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    if key not in results:
        results[key] = run()
        file.write_text(json.dumps(results, indent=1))
    return results[key]


def fit_ours(make):
    model = make(min_visitors=1, random_state=0)
    taken = cpu_seconds(partial(model.fit, train))
    figures = poiest.evaluate(model, test, k=10)[["hit@10", "ndcg@10"]].to_dict()
    return figures | {"seconds": taken, "epoch": len(model[-1].net_.history)}


def ours():
    OURS["fpmc"](max_epochs=1).fit(train[:1_000])  # imports and compiling are not timed
    rows = {name: remembered(name, partial(fit_ours, OURS[name])) for name in OURS}
    return pd.DataFrame(rows).T


def tuned(library, folder):
    """Return each setting's best epoch, and when it first came within .01 of that."""
    rows = {}
    for model, (patience, first, changes) in PEERS[library].items():
        for changed in changes:
            job = {"model": model, "patience": patience, "settings": first | changed}
            run = partial(run_peer, library, folder, **job)
            epochs = pd.DataFrame(remembered(json.dumps([library, job]), run))
            best = epochs.loc[epochs["validation"].idxmax()]
            close = epochs[epochs["validation"] >= best["validation"] - 0.01]
            rows[model, str(changed)] = {**best, "within .01": close["seconds"].min()}
    return pd.DataFrame(rows).T


def answers(folder):
    """Time the top 10 from a DataFrame. How long a model trained does not change that."""
    rows = {"rectools": run_peer("rectools", folder, settings=RECTOOLS, answers=True)}
    makers = {name: partial(poiest.make_baseline, name) for name in BASELINES} | OURS
    for name in ("sanst", "stuic-san"):
        makers[f"{name}, pointer"] = partial(OURS[name], pointer=True)
    for name, make in (makers | {"mobility": poiest.make_mobility}).items():
        model = make(min_visitors=1)
        if "max_epochs" in model[-1].get_params():
            model.set_params(model__max_epochs=1)
        rows[name] = time_to_answer(model.fit(train).predict_topk, train, "user")
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parts = ["poiest", *PEERS, "answers"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkins")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--out", type=Path, default=Path("results"))
    for library in PEERS:
        parser.add_argument(f"--{library}", default=f".venv-{library}/bin/python")
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    train, test = poiest.split_last(poiest.read_checkins(args.checkins))
    fitted, validation = poiest.split_last(train)

    with tempfile.TemporaryDirectory() as folder:
        # The peers order rows by time, so they get one that has no ties.
        rows = pd.concat({"fit": fitted, "validation": validation, "test": test})
        rows = rows.droplevel(1).rename_axis("part").reset_index()
        rows = rows.sort_values(["user", "time"], kind="stable")
        rows = rows[["user", "poi", "part"]].assign(time=range(len(rows)))
        rows.to_parquet(Path(folder, "checkins.parquet"))
        tables = {"poiest": ours, "answers": partial(answers, folder)}
        tables |= {library: partial(tuned, library, folder) for library in PEERS}
        for part in args.parts:
            print(f"\n{part}\n{tables[part]().round(4).to_string()}", flush=True)
