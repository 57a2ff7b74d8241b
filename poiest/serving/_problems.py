"""What the server tells a caller who may have made a mistake."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from poiest._api.wording import Report, is_about_a_request, key_of, message_of
from poiest._primitives.warn import collected_notices
from poiest.exceptions import InputError
from poiest.serving._served import ServedModel


class Refusal(Exception):
    """A request that cannot be answered, and the field of its body that is at fault."""

    def __init__(self, message: str, field: str | None = None, status: int = 422):
        super().__init__(message)
        self.message, self.field, self.status = message, field, status


@contextmanager
def answered(model: ServedModel, body: Any) -> Iterator[dict[str, Any]]:
    """Yield an answer to fill in. It gets the block's warnings; an error is a refusal."""
    answer = model.answer([])
    try:
        with collected_notices() as warnings:
            yield answer
    except InputError as error:
        raise Refusal(**_problem(error, body)) from None
    answer["warnings"] = [_problem(warning, body) for warning in warnings]


def _problem(report: Report, body: Any) -> dict[str, Any]:
    message = message_of(report, type(body).model_fields)
    return {"message": message, "field": _field_of(report, body)}


def _field_of(report: Report, body: Any) -> str | None:
    """Return the path to what a report is about, as in ``history[3].time``."""
    key = key_of(report)
    if key == "pois" and getattr(body, "poi", None) is not None:
        return "poi"
    if is_about_a_request(report) and getattr(body, "requests", None):
        return f"requests[{report.row}].{key}"
    tables = [name for name in ("history", "recent") if getattr(body, name, None)]
    if key is not None or not tables:
        return key
    row = "" if report.row is None else f"[{report.row}]"
    return tables[0] + row + ("" if report.column is None else f".{report.column}")
