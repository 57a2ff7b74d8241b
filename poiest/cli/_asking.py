"""The commands that ask a saved model a question."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

import poiest
from poiest._api.answers import checkins_of, is_about_a_request, message_of
from poiest._api.people import histories, rows_of_users
from poiest._api.steps import own_steps, questions_of, why_unanswered
from poiest._questions import NESTED, QUESTIONS, Option, Question
from poiest.cli._messages import dest_for, json_or_text, refuse_options
from poiest.cli._output import Output
from poiest.cli._saved import commands_of, open_model, read_for
from poiest.exceptions import InputError

_OPERATORS = {"=": "is", "!=": "not", "~=": "contains", ">=": "min", "<=": "max"}


def ask(args: Namespace) -> None:
    """Call the function of a command's question, and write its answer."""
    output, question = Output(args), _question(args)
    keywords = keywords_in(args, question.options)
    if output.format == "map":
        _check_map(args, question)
    model = open_model(args.saved, args).pipeline
    if question not in questions_of(last := own_steps(model).model):
        problem = f"{args.saved} answers only poiest {commands_of(model)}."
        raise InputError(problem, why_unanswered(last, question))
    if "history" in question.options:
        model, people = _people(model, args, question)
        keywords |= people
    with requests_in(args) as requests:
        table = getattr(poiest, question.function)(model, **keywords | requests)
    if output.format != "map":
        output.write(table)
    elif question.about is None:
        output.write_map(poiest.plot_footfall, table)
    elif question.is_for_one and not (args.user or args.files):
        output.write_map(poiest.plot_map, table)
    else:
        X = histories(own_steps(model), keywords["history"], args.user)
        if len(X) > 1:
            raise InputError("A map shows one user.", "Choose one with --user.")
        output.write_map(poiest.plot_map, checkins_of(X), table)


def _question(args: Namespace) -> Question:
    """Return a command's question. Of ``forecast``'s two, refuse the other's options."""
    if args.command != "forecast":
        return next(q for q in QUESTIONS.values() if q.command == args.command)
    visits, footfall = QUESTIONS["predict_visits"], QUESTIONS["predict_footfall"]
    is_personal = args.visits or args.user or args.files
    if not (args.footfall or (args.by and not is_personal)):
        refuse_options(args, ["coverage"], "Only footfall has intervals.")
        return visits
    problem = "Footfall counts everyone whom the model remembers, and newcomers."
    if args.files:
        raise InputError(problem, "Add the HISTORY to the model with poiest update.")
    personal = [name for name in visits.options if name not in footfall.options]
    refuse_options(args, [*personal, "visits"], problem)
    return footfall


def _check_map(args: Namespace, question: Question) -> None:
    refuse_options(args, ["requests"], "A map does not go with --requests.")
    if args.command == "forecast" and (question.about or args.by or args.freq):
        problem = "A map shows the footfall of single POIs in one window."
        raise InputError(problem, "Use --footfall alone.")


def _people(
    model: Any, args: Namespace, question: Question
) -> tuple[Any, dict[str, Any]]:
    """Return the steps to ask, and the keywords that say whom about."""
    (pipeline, history), users = read_for(model, args), args.user
    if users:
        refuse_options(args, ["requests"], "--user does not go with --requests.")
    if question.is_for_one and len(users or ()) > 1:
        raise InputError("A trip is one person's.", "Give one --user.")
    if users and history is not None:
        history, users = rows_of_users(own_steps(pipeline), history, users), None
    whom = {"user": users and users[0]} if question.is_for_one else {"users": users}
    return pipeline, {"history": history} | whom


def keywords_in(args: Namespace, options: Mapping[str, Option]) -> dict[str, Any]:
    """Return the library's keywords for those options that were given, less the files."""
    keywords = {}
    for name, option in options.items():
        value = getattr(args, "poi" if name == "pois" else dest_for(name), None)
        if value is None or option.kind == "requests":
            continue
        match option.kind:
            case "conditions":
                value = _where(value)
            case "caps":
                value = dict(value)
            case "point":
                value = tuple(value)
            case "spot" | "times" if len(value) == 1:
                (value,) = value
            case "spot":
                value = _point(value, name)
        keywords[name] = value
    return keywords


def _point(words: list[str], name: str) -> tuple[float, float]:
    try:
        lat, lon = map(float, words)
    except ValueError:
        problem = f"--{name} takes an ID, or LAT LON, but got {' '.join(words)}."
        raise InputError(problem, "Name the files before the options.") from None
    return lat, lon


def _where(conditions: list[tuple[str, str, str]]) -> dict[str, Any]:
    """Gather conditions by their column.

    >>> _where([("price", "<=", "2"), ("name", "~=", "7"), ("kind", "=", "Bar")])
    {'price': {'max': 2}, 'name': {'contains': ['7']}, 'kind': ['Bar']}
    """
    where: dict[str, dict[str, Any]] = {}
    for column, sign, text in conditions:
        operands, operator = where.setdefault(column, {}), _OPERATORS[sign]
        if operator in ("min", "max"):
            operands[operator] = json_or_text(text)
        else:
            values = [text] if operator == "contains" else _values(text)
            operands.setdefault(operator, []).extend(values)
        if "is" in operands and len(operands) > 1:
            problem = f"--where has {column}= beside another condition on {column!r}."
            raise InputError(problem, "List just the values that you want.")
    return {column: operands.get("is", operands) for column, operands in where.items()}


def _values(text: str) -> list[Any]:
    """Read ``true``, ``2.50`` and ``[1, 2]`` as JSON, and all else as text."""
    is_flag = text.lower() in ("true", "false")
    value = json_or_text(text.lower() if is_flag else text)
    if isinstance(value, list):
        return value
    return [text if value is None or isinstance(value, dict) else value]


@contextmanager
def requests_in(args: Namespace) -> Iterator[dict[str, pd.DataFrame]]:
    """Yield any ``--requests`` as a keyword, and name its line in an error about one."""
    if getattr(args, "requests", None) is None:
        yield {}
        return
    path = Path(args.requests).expanduser()
    table, unit = poiest.io.read_table(path, args.encoding)
    places, table = table.index, _tidied(table, path)
    try:
        yield {"requests": table}
    except InputError as error:
        if not is_about_a_request(error):
            raise
        place = places[table.index.get_loc(error.row)]
        raise InputError(f"{path}, {unit} {place}: {message_of(error)}") from None


def _tidied(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Parse the JSON cells, and label the rows by ``request``, or else from 0."""
    table = table.reset_index(drop=True)
    for name in {*NESTED} & {*table.columns}:
        cells = [json_or_text(c) if isinstance(c, str) else c for c in table[name]]
        table[name] = pd.Series(cells, dtype=object)
    if "request" not in table:
        return table
    labels = table.pop("request")
    if labels.isna().any() or labels.astype(str).duplicated().any():
        problem = f"The column 'request' of {path} has a gap or a repeat."
        raise InputError(problem, "Give each request a label of its own.")
    return table.set_axis(pd.Index(labels.tolist(), tupleize_cols=False))
