"""Where the model runs: small requests together on the event loop, others on a thread."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from poiest.serving._recommend import call_shared_by, recommend, recommend_together
from poiest.serving._schema import Recommend
from poiest.serving._served import ServedModel

_MOST_TOGETHER = 32
_QUIET_TURNS = 3  # of the loop, which a request takes from its socket to its route


class _Waiting(NamedTuple):
    call: tuple[ServedModel, Hashable]
    body: Recommend
    answer: asyncio.Future[dict[str, Any] | None]


class Worker:
    """Answers the small requests that are waiting with one call to the model.

    A call costs as much as several more requests within it, and little more than a hop
    to another thread. Larger jobs take turns on a thread, so that the loop stays free.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "model")
        self._waiting: deque[_Waiting] = deque()
        self._answering: asyncio.Task[None] | None = None

    async def run(self, job: Callable[..., Any], model: ServedModel, body: Any) -> Any:
        """Return what a job makes of a model and a body."""
        if job is not recommend or (shared := call_shared_by(model, body)) is None:
            return await asyncio.wrap_future(self._thread.submit(job, model, body))
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting((model, shared), body, answer))
        if self._answering is None or self._answering.done():
            self._answering = asyncio.create_task(self._answer_waiting())
        return await answer or recommend(model, body)

    async def _answer_waiting(self) -> None:
        while self._waiting:
            await self._gather()
            calls = defaultdict(list)
            for _ in range(min(len(self._waiting), _MOST_TOGETHER)):
                waiting = self._waiting.popleft()
                calls[waiting.call].append(waiting)
            for (model, _), together in calls.items():
                _answer(model, together)

    async def _gather(self) -> None:
        """Let in the requests that have already arrived. No timer waits for others."""
        quiet = 0
        while quiet < _QUIET_TURNS:
            before = len(self._waiting)
            await asyncio.sleep(0)
            quiet = 0 if before < len(self._waiting) < _MOST_TOGETHER else quiet + 1


def _answer(model: ServedModel, together: list[_Waiting]) -> None:
    """Give each request its answer, or None if it must be asked alone."""
    answers = {}
    if len(together) > 1:
        with suppress(Exception):  # it will arise again, for its own caller
            answers = recommend_together(model, [waiting.body for waiting in together])
    for i, waiting in enumerate(together):
        if not waiting.answer.cancelled():
            waiting.answer.set_result(answers.get(i))
