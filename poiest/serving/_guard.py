"""What every HTTP request passes on its way in and out."""

from collections.abc import Awaitable, Callable

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poiest.serving._access import Access
from poiest.serving._log import log
from poiest.serving._problems import Refusal
from poiest.serving._schema import MAX_BODY_BYTES

HEADERS = [
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    # Map tiles need a Referer. This one names the server, and not the user in the URL.
    ("referrer-policy", "strict-origin"),
]


def refuse(refusal: Refusal) -> Response:
    """Return the response for a refusal."""
    message, field = (
        text and text.encode(errors="backslashreplace").decode()
        for text in (refusal.message, refusal.field)
    )
    headers = {"www-authenticate": "Bearer"} if refusal.status == 401 else None
    content = {"error": {"message": message, "field": field}}
    return JSONResponse(content, refusal.status, headers)


class Guard:
    """Middleware that checks the caller and the body's size, and catches all errors."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        try:
            self._check_caller(request.headers, scope["path"])
            await self.app(scope, _replay(await _body(request), receive), send)
        except ClientDisconnect:
            pass
        except Refusal as refusal:
            await refuse(refusal)(scope, receive, send)
        except Exception:
            log.exception("A request failed.")
            failure = Refusal("The server failed. Its log says where.", status=500)
            await refuse(failure)(scope, receive, send)

    def _check_caller(self, headers: Headers, path: str) -> None:
        if not self.access.allows_host(headers.get("host", "")):
            problem = "The Host header is not this server's. See --allow-host."
            raise Refusal(problem, status=400)
        allowed = self.access.allows_caller(headers.get("authorization", ""))
        if not allowed and path != "/health":
            raise Refusal("Send the header 'Authorization: Bearer TOKEN'.", status=401)


async def _body(request: Request) -> bytes:
    """Read a body of JSON, and stop as soon as it is known to be too long."""
    too_long = f"The body is longer than {MAX_BODY_BYTES:,} bytes."
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise Refusal(too_long, status=413)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise Refusal(too_long, status=413)
    kind = request.headers.get("content-type", "").partition(";")[0]
    if body and kind.strip().lower() != "application/json":
        raise Refusal("Send the header 'Content-Type: application/json'.", status=415)
    return bytes(body)


def _replay(body: bytes, receive: Receive) -> Callable[[], Awaitable[Message]]:
    unread = [{"type": "http.request", "body": body}]

    async def replayed() -> Message:
        return unread.pop() if unread else await receive()

    return replayed
