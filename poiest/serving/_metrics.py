"""Counts and latencies for Prometheus. No label comes from a request's own text."""

import os

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # in which several workers keep their values
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """One process's instruments."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "poiest_requests",
            "HTTP requests.",
            ["route", "status"],
            registry=registry,
        )
        self._seconds = Histogram(
            "poiest_request_duration_seconds",
            "The time from a request's headers to its answer.",
            ["route"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._stale = Gauge(
            "poiest_model_stale",
            "1 if the model file has changed, but the new one could not be used.",
            multiprocess_mode="mostrecent",
            registry=registry,
        )

    def count(self, route: str, status: int, seconds: float) -> None:
        """Note one answer."""
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def page(self, stale: bool) -> bytes:
        """Return the sums over all workers, in Prometheus' text format."""
        self._stale.set(stale)
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        everyone = CollectorRegistry()
        MultiProcessCollector(everyone)
        return generate_latest(everyone)
