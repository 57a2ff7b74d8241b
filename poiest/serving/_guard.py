"""What every HTTP request passes on its way in and out."""

import os
import re
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from time import perf_counter

import prometheus_client as prometheus
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poiest.serving._access import Access
from poiest.serving._answers import Refusal
from poiest.serving._model import log
from poiest.serving._schema import MAX_BODY_BYTES

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # in which several workers keep their values
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    # Map tiles need a Referer. This one names the server, and not the user in the URL.
    (b"referrer-policy", b"strict-origin"),
]
_REQUEST_ID = re.compile(r"[ -~]{0,200}")
_TOO_LONG = f"The body is longer than {MAX_BODY_BYTES:,} bytes."
_NO_ANSWER = 499  # the status that is counted for a caller who hung up


def refuse(refusal: Refusal) -> Response:
    """Return the response for a refusal."""
    message, field = (
        text and text.encode(errors="backslashreplace").decode()
        for text in (refusal.message, refusal.field)
    )
    headers = {"www-authenticate": "Bearer"} if refusal.status == 401 else None
    content = {"error": {"message": message, "field": field}}
    return JSONResponse(content, refusal.status, headers)


class Metrics:
    """One process's counts and latencies. No label comes from a request's own text."""

    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        self._requests = prometheus.Counter(
            "poiest_requests", "HTTP requests.", ["route", "status"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "poiest_request_duration_seconds",
            "The time from a request's headers to its answer.",
            ["route"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._stale = prometheus.Gauge(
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
            return prometheus.generate_latest(self._registry)
        everyone = prometheus.CollectorRegistry()
        MultiProcessCollector(everyone)
        return prometheus.generate_latest(everyone)


@dataclass
class Guard:
    """Middleware that checks the caller and the body, catches all errors, and counts."""

    app: ASGIApp
    access: Access
    metrics: Metrics
    routes: Collection[str]
    # Tried before the app.
    shortcut: Callable[[Request, bytes], Awaitable[Response | None]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status, added = perf_counter(), _NO_ANSWER, list(_HEADERS)
        headers = {k.decode("latin1"): v.decode("latin1") for k, v in scope["headers"]}

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        try:
            added += _request_id(headers)
            scope["may_ask"] = self._check_caller(headers, scope["path"])
            body = await _body(request := Request(scope, receive), headers)
            respond = await self.shortcut(request, body) or self.app
            await respond(scope, _replay(body, receive), send_with_headers)
        except ClientDisconnect:
            pass
        except Refusal as refusal:
            await refuse(refusal)(scope, receive, send_with_headers)
        except Exception:
            log.exception("A request failed.")
            failure = Refusal("The server failed. Its log says where.", status=500)
            await refuse(failure)(scope, receive, send_with_headers)
        route = scope["path"] if scope["path"] in self.routes else "other"
        self.metrics.count(route, status, perf_counter() - started)

    def _check_caller(self, headers: dict[str, str], path: str) -> bool:
        """Return whether a caller may ask about people. Others get only ``/health``."""
        is_probe = path in ("/health", "/metrics")
        if not self.access.allows_host(headers.get("host", ""), any_address=is_probe):
            problem = "The Host header is not this server's. See --allow-host."
            raise Refusal(problem, status=400)
        allowed = self.access.allows_caller(headers.get("authorization", ""))
        if not allowed and path != "/health":
            raise Refusal("Send the header 'Authorization: Bearer TOKEN'.", status=401)
        return allowed


def _request_id(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    """Return the header that hands a caller's own id back, if they sent one."""
    given = headers.get("x-request-id", "")
    if not _REQUEST_ID.fullmatch(given):
        problem = "X-Request-ID must be at most 200 printable ASCII characters."
        raise Refusal(problem, status=400)
    return [(b"x-request-id", given.encode())] if given else []


async def _body(request: Request, headers: dict[str, str]) -> bytes:
    """Read a body of JSON, and stop as soon as it is known to be too long."""
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise Refusal(_TOO_LONG, status=413)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise Refusal(_TOO_LONG, status=413)
    kind = headers.get("content-type", "").partition(";")[0]
    if body and kind.strip().lower() != "application/json":
        raise Refusal("Send the header 'Content-Type: application/json'.", status=415)
    return bytes(body)


def _replay(body: bytes, receive: Receive) -> Callable[[], Awaitable[Message]]:
    unread = [{"type": "http.request", "body": body}]

    async def replayed() -> Message:
        return unread.pop() if unread else await receive()

    return replayed
