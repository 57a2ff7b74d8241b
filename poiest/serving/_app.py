"""The application: routes, and errors in one shape."""

import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, cast

from fastapi import APIRouter, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.routing import Route

from poiest import __version__
from poiest._api.people import Body
from poiest._questions import QUESTIONS, Question
from poiest.serving import _schema as schema
from poiest.serving._access import Access
from poiest.serving._answers import Refusal, draw
from poiest.serving._guard import Guard, Metrics, refuse
from poiest.serving._model import ModelFile
from poiest.serving._worker import Worker

_METRICS_TEXT = "text/plain; version=0.0.4"
# FastAPI's spans and logs would hold URLs and bodies, and so the users.
_NO_TELEMETRY: Any = dict.fromkeys(
    ["tracing", "logs", "metrics", "auto_configure"], False
)

_BY_ROUTE = {question.route: question for question in QUESTIONS.values()}
_routes = APIRouter(responses={"4XX": {"model": schema.Error}})


@_routes.get("/health", response_model=schema.Health)
async def health(request: Request) -> Response:
    """Tell that the server can answer."""
    file = request.app.state.file
    model = file.model.identity
    if not request.scope["may_ask"]:  # the last check-in is one person's
        model = {"version": model["version"]}
    return _json({"status": "ok", "stale": file.stale, "model": model})


@_routes.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Give the counts and latencies of all workers, for Prometheus."""
    state = request.app.state
    return Response(state.metrics.page(state.file.stale), media_type=_METRICS_TEXT)


@_routes.get("/map", response_class=HTMLResponse)
async def user_map(request: Request, query: Annotated[schema.MAP, Query()]) -> Response:  # type: ignore[valid-type]
    """Map a user's places, and the likeliest next ones."""
    body = cast(BaseModel, query).model_dump(exclude_none=True) | {"explain": True}
    return await _page(request, QUESTIONS["predict_topk"], body)


async def _page(request: Request, question: Question, body: Body) -> Response:
    state = request.app.state
    job = partial(draw, state.file.model.steps_for(question), **state.map_options)
    try:
        return HTMLResponse(await state.worker.on_the_thread(job, question, body))
    except ModuleNotFoundError as error:
        raise Refusal(str(error), status=501) from None


async def _answer(request: Request, question: Question, body: Body) -> Response:
    model, worker = request.app.state.file.model, request.app.state.worker
    answer = await worker.answer(model.steps_for(question), question, body)
    return _json(answer | {"model": model.identity})


async def _shortcut(request: Request, content: bytes) -> Response | None:
    """Answer a well-formed question at once, and leave all else to FastAPI.

    Its routing and its reading of a body take a quarter of a small request's time.
    """
    question = _BY_ROUTE.get(request.scope["path"])
    if question is None or request.method != "POST":
        return None
    try:
        body = schema.BODIES[question.function].model_validate_json(content)
    except ValidationError:
        return None
    return await _answer(request, question, body.model_dump(exclude_none=True))


def _endpoint(question: Question, respond: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function whose signature tells FastAPI of a question's body."""

    async def endpoint(request: Request, body: Any) -> Response:
        return await respond(request, question, body.model_dump(exclude_none=True))

    endpoint.__annotations__["body"] = schema.BODIES[question.function]
    return endpoint


for route, question in _BY_ROUTE.items():
    _routes.post(
        route,
        name=route.rpartition("/")[2],
        description=question.summary,
        response_model=schema.ANSWERS[question.function],
    )(_endpoint(question, _answer))
_routes.post(
    "/trip/map",
    name="trip_map",
    description="Plan a trip, and draw its route with its times.",
    response_class=HTMLResponse,
)(_endpoint(_BY_ROUTE["/trip"], _page))


def create_app(file: ModelFile, access: Access, tiles: str | None = None) -> FastAPI:
    """Return the application that serves a model file."""
    # The interactive pages would run other sites' scripts beside personal data.
    app = FastAPI(
        title="poiest",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry=_NO_TELEMETRY,
        lifespan=_following,
        exception_handlers={RequestValidationError: _invalid, HTTPException: _no_route},
    )
    app.state.file, app.state.worker = file, Worker()
    app.state.map_options = {} if tiles is None else {"tiles": tiles}
    app.include_router(_routes)
    app.state.metrics = counts = Metrics()
    paths = {route.path for route in _routes.routes if isinstance(route, Route)}
    app.add_middleware(
        Guard, access=access, metrics=counts, routes=paths, shortcut=_shortcut
    )
    return app


def _json(content: dict[str, Any]) -> Response:
    return Response(to_json(content), media_type="application/json")


@asynccontextmanager
async def _following(app: FastAPI) -> AsyncIterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=app.state.file.follow, args=[stop], name="reload")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


async def _invalid(_: Request, error: Any) -> Response:
    """Name the first bad field. pydantic's own report would repeat the input."""
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return refuse(Refusal("The body is not valid JSON.", status=400))
    steps = (f"[{s}]" if isinstance(s, int) else f".{s}" for s in first["loc"][1:])
    field = "".join(steps).removeprefix(".")[: schema.MAX_TEXT]
    return refuse(Refusal(f"{field or 'The body'}: {first['msg']}.", field or None))


async def _no_route(_: Request, error: Any) -> Response:
    response = refuse(Refusal(f"{error.detail}.", status=error.status_code))
    response.headers.update(error.headers or {})
    return response
