"""Timing and peak memory, shared by the benchmarks. Linux only."""

import multiprocessing
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def seconds(call):
    """Return how long one call takes."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(calls):
    """Return the median time of several calls, after one to warm up."""
    calls[0]()
    return statistics.median(map(seconds, calls))


def seconds_and_peak_gb(call):
    """Return a call's time, and the whole process's peak resident memory during it."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    taken = seconds(call)
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return taken, int(peak[1]) / 1e6


def in_new_process(function, *args):
    """Call a function where no earlier run has left memory or caches behind."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()
