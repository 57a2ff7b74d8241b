"""Time every public call, through Python, the command line and the server.

    python benchmarks/calls.py                          # everything, at two sizes
    python benchmarks/calls.py 'server/*' 'python/fit*' # some cases; --list names all
    python benchmarks/calls.py headline --data CHECKINS --against 3f42ed4 --rounds 3

The check-ins are simulated unless --data names a file. The small size is a tenth of the
large one, so a `growth` above 10 is worse than linear. Files to read have twenty times
as many rows. Each call stands beside a floor: a library that does less of the same job,
or the least that poiest could do.

With --against, that commit or folder takes turns with this tree at the large size, so
that a slow spell of the machine does not decide. Each figure is a median.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatch
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]


def use(tree):
    """Make this process, and those that it starts, import one checkout's poiest."""
    sys.path.insert(0, str(tree))
    os.environ["PYTHONPATH"] = str(tree)


def in_worker(function, *args):
    import cases  # only now, after `use`

    return getattr(cases, function)(*args)


@contextmanager
def worker(tree, folder, options):
    """Yield a function that times a case, in a process that keeps its fitted models."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, use, [tree]) as pool:

        def ask(*args):
            return pool.submit(in_worker, *args).result()

        ask("open_bench", folder, options.seconds, options.cpu)
        try:
            yield lambda *args: ask("measure", *args)
        finally:
            ask("close_bench")


def checkout(name, folder):
    """Return a folder that holds a commit, or the folder that was named."""
    if Path(name, "poiest").is_dir():
        return Path(name).resolve()
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", name], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def measure(case, timers, rounds):
    """Return a case's row of the table."""
    runs = [
        {key: time(case.name) for key, time in timers.items()} for _ in range(rounds)
    ]
    ms = 1000 * pd.DataFrame([{k: t.seconds for k, t in run.items()} for run in runs])
    median = ms.median()
    row = {"ms": median["large"]}
    if "small" in ms:
        row = {"small_ms": median["small"], **row}
        row["growth"] = median["large"] / median["small"]
    if "other" in ms:
        ratios = ms["other"] / ms["large"]
        row |= {
            "other_ms": median["other"],
            "times_faster": median["other"] / row["ms"],
        }
        row |= {"least": ratios.min(), "most": ratios.max()}
    if case.floor is not None:
        floor = 1000 * timers["large"](case.name, True).seconds
        row |= {"floor": case.floor.name, "floor_ms": floor}
        row["over_floor"] = row["ms"] / floor
    return row | {"note": runs[-1]["large"].note}


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], help="names of cases, or 'headline'")
    add("--list", action="store_true", help="print the names, and time nothing")
    add("--checkins", type=int, default=100_000, help="simulated, at the large size")
    add("--data", help="real check-ins; the small size has a tenth of their users")
    add("--against", help="a commit, or a folder that holds a checkout")
    add("--rounds", type=int, default=1)
    add("--seconds", type=float, default=0.5, help="for which a quick call is repeated")
    add("--cpu", action="store_true", help="count CPU time, as on a busy machine")
    return parser.parse_args()


def main():
    use(ROOT)
    import cases
    from bench import write_checkins

    options = parse()
    chosen = [
        case
        for case in cases.CASES.values()
        if any(fnmatch(case.name, pattern) for pattern in options.patterns)
        or (case.is_headline and "headline" in options.patterns)
    ]
    if options.list or not chosen:
        print(*(case.name for case in chosen or cases.CASES.values()), sep="\n")
        return not chosen
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder, timers, rows = Path(temporary), {}, {}
        trees = {"large": ROOT, "small": ROOT}
        if options.against:
            trees = {"large": ROOT, "other": checkout(options.against, folder / "tree")}
        for key, tree in trees.items():
            share = 0.1 if key == "small" else 1
            write_checkins(folder / key, options.data, options.checkins, share)
            timers[key] = stack.enter_context(worker(tree, folder / key, options))
        for case in chosen:
            rows[case.name] = measure(case, timers, options.rounds)
            print(f"{case.name}: {rows[case.name]['ms']:,.2f} ms", file=sys.stderr)
    table = pd.DataFrame(rows.values(), list(rows))
    print(table.to_string(float_format="{:,.2f}".format, na_rep=""))
    return bool(table["ms"].isna().any())


if __name__ == "__main__":
    sys.exit(main())
