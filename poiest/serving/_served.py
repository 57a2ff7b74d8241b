"""A model as the server holds it. Nothing changes it once it is open."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._api.records import checkins_of
from poiest._api.saved import finder_of, is_recommender, last_checkin, named_steps
from poiest._api.steps import own_steps
from poiest._data.table import CheckinTable
from poiest.exceptions import InputError
from poiest.persistence import SavedModel
from poiest.pipeline import Pipeline
from poiest.serving._problems import Refusal
from poiest.serving._schema import MAX_COLUMNS, Checkin, Histories


class ServedModel:
    """A model file's pipeline, made to take check-ins under the standard names."""

    def __init__(self, saved: SavedModel) -> None:
        model = saved.pipeline
        self.identity = {"version": saved.version, "last_checkin": last_checkin(model)}
        self.finder = finder_of(model)
        self.pipeline = Pipeline(named_steps(model, with_finder=False))
        self.sequencer = own_steps(model).sequencer
        for step in filter(None, [self.finder, self.sequencer]):
            left_out = [role for role, n in (step.columns or {}).items() if n is None]
            step.set_params(columns=dict.fromkeys({*left_out} - {"user"}))

    def require(self, *, recommender: bool) -> None:
        """Refuse a question that is for the other kind of model."""
        if is_recommender(self.pipeline) != recommender:
            routes = "/forecast/visits or /forecast/footfall"
            problem = (
                f"This model answers at {routes if recommender else '/recommend'}."
            )
            raise Refusal(problem, status=404)

    def users_asked_about(
        self, named: list[str], body: Histories, field: str
    ) -> list[str]:
        """Return the users of a body. Only one person's model or history needs none."""
        remembered = self.sequencer.memory_.users
        if named:
            self.remembers(named)  # refuses ids of the wrong kind
            return named
        if len(remembered) == 1:
            return [str(remembered.values[0])]
        if body.history is None or len({str(row.user) for row in body.history}) > 1:
            raise Refusal('Give a "user", or the "history" of one person.', field)
        return []

    def remembers(self, users: list[str]) -> list[bool]:
        """Tell which users are known."""
        try:
            codes = self.sequencer.memory_.users.find_users(pd.Index(users), "user")
        except InputError:
            problem = "The ids are not all of the kind that the model was fitted on."
            raise Refusal(problem, "user") from None
        return (codes >= 0).tolist()

    def history(self, body: Histories, users: list[str]) -> pd.DataFrame | None:
        """Return the check-ins to answer some users from, or None for the memory."""
        if body.history is not None and body.recent is not None:
            raise Refusal('Give "history" or "recent", and not both.', "recent")
        if body.history is not None:
            return self._table(body.history, users, "history")
        if not body.recent:
            return None
        return self._after_memory(self._table(body.recent, users, "recent"), users)

    def _table(self, rows: list[Checkin], users: list[str], field: str) -> pd.DataFrame:
        cells = [_with_text_ids(row.model_dump(exclude_none=True)) for row in rows]
        if len(set().union(*cells)) > MAX_COLUMNS:
            raise Refusal(f"The rows have more than {MAX_COLUMNS} keys.", field)
        table = pd.DataFrame(cells)
        if cells and "user" not in table and users:
            if len(users) > 1:
                problem = "With several users, each row needs its user."
                raise Refusal(problem, f"{field}[0].user")
            CheckinTable(table).check_one_person()
            table["user"] = users[0]
        if self.finder is not None and cells and "poi" not in table:
            return self.finder.transform(table)
        return table

    def _after_memory(self, recent: pd.DataFrame, users: list[str]) -> pd.DataFrame:
        """Join users' remembered check-ins and recent ones; a row in both counts once."""
        table = CheckinTable(recent, self.sequencer.columns, allow_empty=True)
        user, named = table.ids("user")
        past = self.sequencer.transform_users([*named, *users])
        people = (
            past.users,
            past.user_codes,
            table,
            user,
            np.ones(len(past.users), bool),
        )
        return checkins_of(self.sequencer.transform_people(*people))


def _with_text_ids(row: dict[str, Any]) -> dict[str, Any]:
    """Spell ids as text, which the model matches with its own of either kind."""
    return row | {key: str(row[key]) for key in ("user", "poi") if key in row}
