"""Where the model runs, and which of the waiting requests share a call to it.

A call costs as much as several more requests within it. So small bodies that ask the
same question are answered together, and each gets the answer that it would get alone.
"""

import asyncio
import re
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from poiest._api.people import Body, checkins_in
from poiest._api.steps import Steps
from poiest._primitives.moments import now, plain_time
from poiest._primitives.time import DAY
from poiest._questions import Question
from poiest.serving._answers import answer, answer_together, n_listed, own_keys

_MOST_TOGETHER = 32
_QUIET_TURNS = 3  # of the loop, which a request takes from its socket to its route
_SMALL = 200  # the most k, check-ins or listed values of a body that shares a call
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+(?P<zone>Z|[+-]\d\d:\d\d)?")


class Worker:
    """Runs light calls on the event loop, and lets the others take turns on a thread."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "model")
        self._light, self._heavy = _Queue(_on_the_loop), _Queue(self.on_the_thread)

    async def answer(self, steps: Steps, question: Question, body: Body) -> Any:
        """Return the answer to a body."""
        if (common := _in_common(question, body)) is None:
            return await self.on_the_thread(answer, steps, question, body)
        is_light = question.is_light and not _reads_the_catalogue(steps, body)
        queue = self._light if is_light else self._heavy
        return await queue.wait(steps, question, body, common)

    async def on_the_thread(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """Return the result of a job that might hold up the loop."""
        return await asyncio.wrap_future(self._thread.submit(job, *arguments))


async def _on_the_loop(job: Callable[..., Any], *arguments: Any) -> Any:
    return job(*arguments)


class _Waiting(NamedTuple):
    steps: Steps
    question: Question
    body: Body
    common: Hashable
    outcome: asyncio.Future[Any]


class _Queue:
    """Requests that wait for their turn, and then go into as few calls as they can."""

    def __init__(self, run: Callable[..., Awaitable[Any]]) -> None:
        self._run = run
        self._waiting: deque[_Waiting] = deque()
        self._answering: asyncio.Task[None] | None = None

    async def wait(
        self, steps: Steps, question: Question, body: Body, common: Hashable
    ) -> Any:
        """Return the answer to a body, from a call for all that have the same in common."""
        outcome = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(steps, question, body, common, outcome))
        if self._answering is None or self._answering.done():
            self._answering = asyncio.create_task(self._answer_waiting())
        if isinstance(result := await outcome, Exception):
            raise result
        return result

    async def _answer_waiting(self) -> None:
        while self._waiting:
            await self._gather()
            calls = defaultdict(list)
            for _ in range(min(len(self._waiting), _MOST_TOGETHER)):
                waiting = self._waiting.popleft()
                # Each question of each loaded model has steps of its own.
                calls[id(waiting.steps), waiting.common].append(waiting)
            for together in calls.values():
                outcomes = await self._run(_outcomes, together)
                for waiting, outcome in zip(together, outcomes, strict=True):
                    if not waiting.outcome.cancelled():
                        waiting.outcome.set_result(outcome)

    async def _gather(self) -> None:
        """Let in the requests that have already arrived. No timer waits for others."""
        quiet = 0
        while quiet < _QUIET_TURNS:
            before = len(self._waiting)
            await asyncio.sleep(0)
            quiet = 0 if before < len(self._waiting) < _MOST_TOGETHER else quiet + 1


def _outcomes(together: list[_Waiting]) -> list[Any]:
    """Return each request's answer or error. What the shared call leaves is asked alone."""
    (steps, question, *_), bodies = together[0], [waiting.body for waiting in together]
    outcomes: dict[int, Any] = {}
    if len(bodies) > 1:
        with suppress(Exception):  # it will arise again, for its own caller
            outcomes = answer_together(steps, question, bodies)
    for i, body in enumerate(bodies):
        try:
            outcomes[i] = outcomes.get(i) or answer(steps, question, body)
        except Exception as error:
            outcomes[i] = error
    return [outcomes[i] for i in range(len(bodies))]


def _in_common(question: Question, body: Body) -> Hashable | None:
    """Return what bodies must have in common to be answered in one call, or None.

    They are small, and about one user, one POI or some candidates. Their check-ins are
    read as they would be alone: those have the same keys and types, and times that leave
    nothing to guess from other rows.
    """
    is_large = not body.keys().isdisjoint(["requests", "users", "pois", "freq"])
    if is_large or max(body.get("k", 0), n_listed(body)) > _SMALL:
        return None
    if any("purpose" in body.get(key, ()) for key in ("where", "max_per")):
        return None  # its results have one more column
    if question.is_for_one or body.get("on_bad_requests") == "skip":
        return None
    if question.about is None and "candidates" not in body:
        return None
    if question.about != "user" and "history" in body:
        return None
    if None in (kinds := frozenset(map(_kind, checkins_in(body)))):
        return None
    own = own_keys(question)
    others = repr([item for item in body.items() if item[0] not in own])
    return others, "history" in body, kinds


def _kind(row: dict[str, Any]) -> Hashable | None:
    time = _ISO_TIME.fullmatch(str(row["time"]))
    ends_plainly = "end" not in row or _ISO_TIME.fullmatch(str(row["end"]))
    if "poi" not in row or not (time and ends_plainly):
        return None
    types = ((key, type(row[key])) for key in row.keys() - {"user", "poi"})
    return time["zone"] is None, frozenset(types)


def _reads_the_catalogue(steps: Steps, body: Body) -> bool:
    """Tell whether a body, however short, may cost by the size of the catalogue.

    It does with ``max_per`` or ``query``, with a ``where`` that is more than a list of
    values, and if it needs the opening hours of a week of its own.
    """
    has_operators = dict in map(type, body.get("where", {}).values())
    if body.get("max_per") or "query" in body or has_operators:
        return True
    if not len(steps.sequencer.memory_.pois.schedules):
        return False
    bounds = (body.get(key, "now") for key in ("at", "start", "end"))
    times = [time for time in bounds if time != "now"]
    return any(t is None or abs(t[0] - now()) > DAY for t in map(plain_time, times))
