"""Load ``poiest serve`` with wrk: throughput, latency, reloads and memory.

    python benchmarks/serve.py CHECKINS [SECONDS]

It fits the mobility model, or takes a model file in place of CHECKINS. The server and
wrk share this machine, and talk over loopback.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil

from poiest import load, make_mobility, read_checkins, save
from poiest.persistence._file import is_model_file

CONNECTIONS = 8
SCRIPT = """
local requests, n = {}, 0
function init()
  for body in io.lines(os.getenv("BODIES")) do
    local headers = {["Content-Type"] = "application/json"}
    requests[#requests + 1] = wrk.format("POST", "/recommend", headers, body)
  end
end
function request()
  n = n % #requests + 1
  return requests[n]
end
function done(summary, latency)
  local e = summary.errors
  print(string.format("FIGURES %d %d %d %d %d", summary.requests, summary.duration,
    latency:percentile(50), latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def workloads(model):
    """Return a body for each user, for each kind of question."""
    X = model[0].sequences_
    last = X.pois.describe(X.poi[X.offsets[1:] - 1])
    places = list(zip(X.users.tolist(), *map(last.get, ["poi", "lat", "lon"])))  # noqa: B905
    later = str(pd.Timestamp(X.time.max(), unit="us") + pd.Timedelta(days=1))
    near = {"at": "now", "radius_km": 1.5, "exclude_visited": True}
    return {
        "plain": [{"user": user} for user, *_ in places],
        "near, now": [{"user": u, "lat": y, "lon": x, **near} for u, _, y, x in places],
        "recent": [
            {"user": user, "recent": [{"poi": str(poi), "time": later}]}
            for user, poi, *_ in places
        ],
    }


@contextmanager
def serving(path, workers, log):
    command = ["-m", "poiest", "serve", path, "--port", "0", "--workers", str(workers)]
    with log.open("w") as file:
        server = subprocess.Popen([sys.executable, *command], stderr=file)
    try:
        while True:
            text = log.read_text()
            url = re.search(r"http://127\.0\.0\.1:\d+", text)
            if url and text.count("startup complete") == workers:
                break
            assert server.poll() is None, text
            time.sleep(0.2)
        yield url[0], psutil.Process(server.pid)
    finally:
        server.terminate()
        server.wait()


def usage(server):
    """Return the CPU seconds and the resident GB of all the server's processes."""
    family = [server, *server.children()]
    seconds = sum(sum(process.cpu_times()[:2]) for process in family)
    return seconds, sum(process.memory_info().rss for process in family) / 1e9


def replace_often(path, stop):
    while not stop.wait(2):
        os.replace(shutil.copy(path, f"{path}.new"), path)


def run_wrk(url, server, bodies, folder, seconds):
    (folder / "bodies").write_text("\n".join(map(json.dumps, bodies)))
    (folder / "script.lua").write_text(SCRIPT)
    cpu, memory = usage(server)
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", folder / "script.lua"]
    environment = os.environ | {"BODIES": str(folder / "bodies")}
    out = subprocess.check_output(["wrk", *options, url], env=environment, text=True)
    n, duration, p50, p99, errors = map(int, out.partition("FIGURES")[2].split())
    return {
        "per_s": round(n / duration * 1e6),
        "p50_ms": p50 / 1e3,
        "p99_ms": p99 / 1e3,
        "errors": errors,
        "cpu_ms_each": (usage(server)[0] - cpu) / n * 1e3,
        "gb_before": memory,
        "gb_after": usage(server)[1],
    }


def measure(path, workers, folder, seconds):
    loads, log, stop = workloads(load(path)), folder / "log", threading.Event()
    with serving(path, workers, log) as (url, server):
        for name, bodies in loads.items():
            yield (workers, name), run_wrk(url, server, bodies, folder, seconds)
        threading.Thread(target=replace_often, args=[path, stop], daemon=True).start()
        figures = run_wrk(url, server, loads["plain"], folder, 2 * seconds)
        stop.set()
        yield (workers, f"plain, {log.read_text().count('Reloaded')} reloads"), figures


if __name__ == "__main__":
    source, seconds = sys.argv[1], int((*sys.argv[2:], 20)[0])
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        path = folder / "model"
        if is_model_file(source):
            shutil.copy(source, path)
        else:
            save(make_mobility(random_state=0).fit(read_checkins(source)), path)
        rows = dict(row for n in (1, 2) for row in measure(path, n, folder, seconds))
    table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows))
    print(table.rename_axis(["workers", "requests"]).round(2).to_string())
