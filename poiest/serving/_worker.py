"""The one thread that runs the model, so that the event loop stays free."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from poiest.serving._recommend import can_share_a_call, recommend, recommend_together
from poiest.serving._reloading import ModelFile
from poiest.serving._schema import Recommend
from poiest.serving._served import ServedModel

_MOST_TOGETHER = 64
_GATHERING_SECONDS = 0.002


class Worker:
    """Runs jobs in turn. Requests that arrive while it is busy are answered together.

    A call to the model costs about as much as twenty more requests within it.
    """

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._thread = ThreadPoolExecutor(1, "model")
        self._waiting: deque[tuple[Recommend, asyncio.Future[Any]]] = deque()
        self._answering: asyncio.Task[None] | None = None

    async def run(self, job: Callable[[ServedModel, Any], Any], body: Any) -> Any:
        """Return what a job makes of the current model and a body."""
        future = self._thread.submit(lambda: job(self._file.model, body))
        return await asyncio.wrap_future(future)

    async def recommend(self, body: Recommend) -> dict[str, Any]:
        """Return what `recommend` would."""
        answer = await self._wait_with_others(body) if can_share_a_call(body) else None
        return answer or await self.run(recommend, body)

    async def _wait_with_others(self, body: Recommend) -> dict[str, Any] | None:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((body, future))
        if self._answering is None or self._answering.done():
            self._answering = asyncio.create_task(self._answer_waiting())
        return await future

    async def _answer_waiting(self) -> None:
        """Give each waiting request its answer, or None if it must be asked alone."""
        while self._waiting:
            n = min(len(self._waiting), _MOST_TOGETHER)
            taken, answers = [self._waiting.popleft() for _ in range(n)], {}
            with suppress(Exception):  # it will arise again, for its own caller
                answers = await self.run(recommend_together, [b for b, _ in taken])
            for i, (_, future) in enumerate(taken):
                if not future.cancelled():
                    future.set_result(answers.get(i))
            if self._waiting:  # the server is busy, so a few more are about to come
                await asyncio.sleep(_GATHERING_SECONDS)
