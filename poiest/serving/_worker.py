"""The one thread that runs the model, so that the event loop stays free."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from poiest.serving._recommend import recommend, recommend_together
from poiest.serving._reloading import ModelFile
from poiest.serving._schema import Recommend
from poiest.serving._served import ServedModel

_MOST_TOGETHER = 64


class Worker:
    """Runs jobs in turn. Requests that arrive while it is busy are answered together."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._thread = ThreadPoolExecutor(1, "model")
        self._waiting: SimpleQueue[tuple[Recommend, Future[Any]]] = SimpleQueue()

    async def run(self, job: Callable[[ServedModel, Any], Any], body: Any) -> Any:
        """Return what a job makes of the current model and a body."""
        future = self._thread.submit(lambda: job(self._file.model, body))
        return await asyncio.wrap_future(future)

    async def recommend(self, body: Recommend) -> dict[str, Any]:
        """Return what `recommend` would."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # so that it can always take its result
        self._waiting.put((body, future))
        self._thread.submit(self._answer_waiting)
        return await asyncio.wrap_future(future)

    def _answer_waiting(self) -> None:
        model, waiting = self._file.model, self._take_waiting()
        answers = {}
        if len(waiting) > 1:
            with suppress(Exception):  # it will arise again, for its own caller
                answers = recommend_together(model, [body for body, _ in waiting])
        for i, answer in answers.items():
            waiting[i][1].set_result(answer)
        for body, future in (job for i, job in enumerate(waiting) if i not in answers):
            try:
                future.set_result(recommend(model, body))
            except Exception as error:
                future.set_exception(error)

    def _take_waiting(self) -> list[tuple[Recommend, Future[Any]]]:
        taken: list[tuple[Recommend, Future[Any]]] = []
        with suppress(Empty):
            while len(taken) < _MOST_TOGETHER:
                taken.append(self._waiting.get_nowait())
        return taken
