"""Starting ``poiest serve`` on loopback, and loading it with wrk for a few seconds."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import psutil

SCRIPT = """
local requests, n = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    local headers = {["Content-Type"] = "application/json"}
    requests[#requests + 1] = wrk.format("POST", nil, headers, body)
  end
  requests[1] = requests[1] or wrk.format()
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


@contextmanager
def serving(path, workers, seconds, cpu):
    """Yield a server of a copy of a model file, once all of its workers can answer."""
    path = path.with_suffix(f".served-by-{workers}")
    shutil.copy(path.with_suffix(".poiest"), path)
    log = path.with_name(f"{path.name}.log")
    command = ["-m", "poiest", "serve", path, "--port", "0", "--workers", str(workers)]
    with log.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, *command], stderr=file, cwd=log.parent
        )
    try:
        while True:
            text = log.read_text()
            url = re.search(r"http://127\.0\.0\.1:\d+", text)
            if url and text.count("startup complete") == workers:
                break
            assert process.poll() is None, text
            time.sleep(0.2)
        yield Server(url[0], psutil.Process(process.pid), path, seconds, cpu)
    finally:
        process.terminate()
        process.wait()


class Server:
    def __init__(self, url, process, path, seconds, cpu):
        self.url, self.process, self.path = url, process, path
        self.seconds, self.cpu = math.ceil(4 * seconds), cpu

    def load(self, route, bodies, connections=8):
        """Return the seconds for each request, and a note. Without bodies it is a GET.

        On one connection that is the median latency, and else one over the rate.
        """
        lines, script = (self.path.with_suffix(s) for s in (".bodies", ".lua"))
        lines.write_text("\n".join(json.dumps(body, default=str) for body in bodies))
        script.write_text(SCRIPT)
        options = ["-t1", f"-c{connections}", f"-d{self.seconds}s", "--timeout", "60s"]
        command = ["wrk", *options, "-s", script, self.url + route, "--", lines]
        before = self.usage()[0]
        figures = subprocess.check_output(command, text=True).partition("FIGURES")[2]
        n, duration, p50, p99, errors = map(int, figures.split())
        if errors or not n:
            raise RuntimeError(f"{errors} of {n} requests failed.")
        after, gb = self.usage()
        wall = (p50 if connections == 1 else duration / n) / 1e6
        note = f"{n / duration * 1e6:,.0f}/s, p99 {p99 / 1e3:.1f} ms, {gb:.2f} GB"
        return (after - before) / n if self.cpu else wall, note

    def usage(self):
        """Return the CPU seconds and the resident GB of all the server's processes."""
        family = [self.process, *self.process.children()]
        seconds = sum(sum(process.cpu_times()[:2]) for process in family)
        return seconds, sum(process.memory_info().rss for process in family) / 1e9

    @contextmanager
    def reloading(self):
        """Replace the model file every second meanwhile."""
        stop = threading.Event()

        def replace():
            while True:
                os.replace(shutil.copy(self.path, f"{self.path}.new"), self.path)
                if stop.wait(1):
                    return

        thread = threading.Thread(target=replace)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            time.sleep(2)  # the last reload must not fall into the next case
