"""Timing and peak memory, shared by the benchmarks. Linux only."""

import multiprocessing
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path


def seconds(call):
    """Return how long one call takes."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def cpu_seconds(call):
    """Return the CPU time of one call, which other processes disturb less."""
    start = time.process_time()
    call()
    return time.process_time() - start


def time_to_answer(recommend, checkins, user):
    """Return the median CPU time for one user's rows, and for everyone's."""
    histories = [rows for _, rows in checkins.groupby(user)][:200]
    one, everyone = (
        statistics.median(cpu_seconds(partial(recommend, rows)) for rows in tables)
        for tables in (histories, [checkins] * 3)
    )
    return {"one_user_ms": 1000 * one, "all_users_s": everyone}


def has_converged(epochs, patience):
    """Tell whether the best validation score lies ``patience`` epochs back."""
    scores = [epoch["validation"] for epoch in epochs]
    return bool(scores) and scores.index(max(scores)) < len(scores) - patience


def seconds_and_peak_gb(call, clock=seconds):
    """Return a call's time, and the whole process's peak resident memory during it."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    taken = clock(call)
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return taken, int(peak[1]) / 1e6


def in_new_process(function, *args):
    """Call a function where no earlier run has left memory or caches behind."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()
