"""The answers to "what is like this place?" and "who would come to it?"."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._api.answers import Answer, answer_table, refuse_too_many_rows
from poiest._api.conditions import ask, read_ids
from poiest._api.lists import ranked
from poiest._api.people import people_of
from poiest._api.steps import Steps
from poiest._data.pois import POITable
from poiest._data.requests import Requests, is_by_id
from poiest._data.sequences import Checkins, Sequences
from poiest._engine.ranking import reasons_for
from poiest._primitives.arrays import expand_ranges, is_among, pair_key, rank_in_run
from poiest._primitives.frozen import per_object
from poiest._primitives.geo import distance_km
from poiest._primitives.ids import Ids, as_id_list
from poiest._primitives.text import as_text_column
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text, mention
from poiest.recommenders import Alternatives


def predict_similar(
    model: Any,
    pois: Any,
    k: int = 10,
    *,
    at: Any = None,
    near: tuple[float, float] | None = None,
    radius_km: float | None = None,
    spread_km: float | None = None,
    where: dict[str, Any] | None = None,
    query: str | None = None,
    text_model: Any = None,
    candidates: Any = None,
    exclude: Any = None,
    max_per: dict[str, int] | None = None,
    novelty: float | None = None,
    explain: bool = False,
) -> pd.DataFrame:
    """Rank the places that a visitor of each POI would take as an alternative.

    An alternative is of the same or a related kind, by its category and its name, draws
    the same people at the same times, and is within reach.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_bundle` or `make_discovery`.
    pois : list of ids
        POIs that are not private. A venue that has closed can be asked about.
    k : int, default=10
        Alternatives for each.
    at, near, radius_km, spread_km, where, query, text_model, candidates, exclude, max_per, novelty
        As for `predict_topk`, with the POI in the user's stead: a dict is by POI, and
        ``radius_km`` without ``near`` is measured from it.
    explain : bool, default=False
        Add each one's ``distance_km``, and the ``reasons`` why it is alike.

    Returns
    -------
    similar : DataFrame
        ``to``, the POI asked about; then ``rank``, ``poi``, ``score``, ``lat`` and
        ``lon``, and ``category`` and ``name`` if the POIs have them. A score is between
        0 and 1, and only orders the POIs.

    See Also
    --------
    make_discovery, predict_audience

    Examples
    --------
    >>> from poiest import make_checkins, make_discovery
    >>> checkins = make_checkins(60, 100, 3000)
    >>> feed = make_discovery(random_state=0).fit(checkins)
    >>> cafe = checkins.query("category == 'Cafe'")["poi"].mode()[0]
    >>> feed.predict_similar([cafe], k=2)["category"].tolist()
    ['Cafe', 'Cafe']
    """
    return answer_table("predict_similar", similar, locals())


def similar(steps: Steps, requests: Requests) -> Answer:
    """Answer `predict_similar`."""
    memory = steps.sequencer.fitted_memory()
    poi = _public_codes(memory.pois, requests)
    # Each POI is asked about as a stranger whose one check-in was there, long ago.
    ids, long_ago = memory.pois.id_codes.take(poi), np.zeros(len(poi), dtype=np.int64)
    visits = Checkins(poi=poi, time=long_ago, clock=long_ago)
    X = memory.sequences(visits, np.ones_like(poi), ids, np.full(len(poi), -1))
    requests.users = ids
    if requests.gives("radius_km") and not requests.gives("near"):
        _require_coordinates(X.pois, poi[np.isnan(requests.numbers("lat"))])
    ranker = Alternatives(steps.model.discoveries(X))
    row, columns = ranked(ranker, X, X.queries, requests)
    for about_a_user in "because_of", "because_of_name", "visits", "since_last_visit":
        columns.pop(about_a_user, None)
    columns["score"] = ranker.similarity(columns["score"])
    return Answer(row, {"to": X.pois.id_codes.array(poi[row])} | columns)


def predict_audience(
    model: Any,
    pois: Any,
    k: int = 50,
    *,
    history: Any = None,
    users: Any = None,
    exclude: Any = None,
    radius_km: float | None = None,
    at: Any = None,
    explain: bool = False,
) -> pd.DataFrame:
    """Rank the users who are likeliest to come to each POI for the first time.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_bundle` or `make_discovery`.
    pois : list of ids
        POIs that are neither private nor closed. They need have no visitor yet.
    k : int, default=50
        Users for each.
    history : DataFrame, default=None
        Choose among the users of these check-ins, rather than the remembered ones.
    users : list of ids, default=None
        Choose among these remembered users.
    exclude : list of ids, or dict of such lists by POI, default=None
        Users to leave out, such as those who were written to before.
    radius_km : float, default=None
        Choose among those who have been to a public place this close to the POI.
    at : time, default=None
        Score the chance of a first visit at about this hour, on this kind of day. A
        venue that is shut then has no audience.
    explain : bool, default=False
        Add the ``reasons`` for each user. They name none of that user's places.

    Returns
    -------
    audience : DataFrame
        ``poi``, ``rank``, ``user`` and ``score``, the chance of a first visit within
        the model's ``horizon``. It rests on visits to public places alone. No one is
        named who has been there, or who has no such visit.

    See Also
    --------
    make_discovery, predict_similar

    Examples
    --------
    >>> from poiest import make_checkins, make_discovery
    >>> checkins = make_checkins(60, 100, 3000)
    >>> feed = make_discovery(random_state=0).fit(checkins)
    >>> cafe = checkins.query("category == 'Cafe'")["poi"].mode()[0]
    >>> audience = feed.predict_audience([cafe], k=5)
    >>> len(audience), len(audience.merge(checkins))
    (5, 0)
    """
    return answer_table("predict_audience", audience, locals())


def audience(steps: Steps, requests: Requests) -> Answer:
    """Answer `predict_audience`."""
    k, radius_km = requests["k"], requests["radius_km"]
    known = steps.sequencer.fitted_memory().pois
    poi = _public_codes(known, requests)
    _refuse(known, poi, known.closed[poi], "has closed", "Leave it out.")
    if radius_km is not None:
        _require_coordinates(known, poi)
    X, queries = people_of(steps, requests)
    X = _at_public_places(X)
    queries = X.queries[np.unique(queries.user)]
    refuse_too_many_rows(len(poi) * min(k, len(queries)))
    of_users = Requests({"at": requests["at"]})
    of_users.users = X.users.take(queries.user)
    of_users.from_memory = requests.from_memory
    queries = ask(X, queries, of_users)
    if requests["history"] is not None or requests["users"] is not None:
        _warn_of_strangers(of_users.users[queries.length == 0].dropna())
    queries = queries[queries.length > 0]
    excluded = _excluded(X, poi, requests["exclude"])

    def allowed(rows: np.ndarray) -> np.ndarray:
        user = queries.user[rows]
        keys = pair_key(np.arange(len(poi))[:, None], user)
        kept = ~is_among(keys.ravel(), excluded).reshape(keys.shape)
        return kept & (radius_km is None or _have_been_near(X, user, poi, radius_km))

    query, row, score = steps.model.discoveries(X).audience(queries, poi, k, allowed)
    columns = {
        "poi": known.id_codes.array(poi[row]),
        "rank": rank_in_run(row) + 1,
        "user": Ids.of(X.users).array(queries.user[query]),
        "score": score,
    }
    if requests["explain"]:
        reasons = reasons_for(steps.model, X, queries, query, poi[row])
        columns["reasons"] = as_text_column(reasons)
    return Answer(row, columns)


@per_object
def _at_public_places(X: Sequences) -> Sequences:
    """Leave out private visits: an audience goes to others, who must not learn of homes."""
    return X.keeping(~X.pois.private[X.poi])


def _public_codes(known: POITable, requests: Requests) -> np.ndarray:
    """Return the codes of the POIs asked about, which each caller gets once.

    A private place is refused in the words for an unknown one, which hide that it exists.
    """
    ids = read_ids(requests["pois"], "pois")
    codes = known.id_codes.find(ids, "pois=")
    if len(refused := ids[(codes < 0) | known.private[codes]]):
        problem = (
            f" names {len(refused):,} POI(s) that are private or unknown to the "
            f"model, first {refused.tolist()[0]!r}."
        )
        cure = "Ask about public places. A catalogue can list one with private=False."
        raise InputError([Argument("pois"), problem], cure, parameter="pois")
    return codes if requests.table is not None or requests.apart else pd.unique(codes)


def _refuse(
    known: POITable, poi: np.ndarray, bad: np.ndarray, problem: str, cure: Text
) -> None:
    for first in known.id_codes.take(poi[bad][:1]).tolist():
        raise InputError(f"The POI {first!r} {problem}.", cure, parameter="pois")


def _require_coordinates(known: POITable, poi: np.ndarray) -> None:
    cure = mention("Give them in a catalogue, or leave out {}.", radius_km=...)
    _refuse(known, poi, np.isnan(known.lat[poi]), "has no coordinates", cure)


def _warn_of_strangers(users: pd.Index) -> None:
    if len(users):
        problem = (
            f"{len(users):,} user(s) have no remembered check-ins at public places, "
            f"and are left out, first {users.tolist()[0]!r}."
        )
        cure = mention("Pass their check-ins as {}.", history=...)
        warn(InputWarning(problem, cure, parameter="users"))


def _excluded(X: Sequences, poi: np.ndarray, exclude: Any) -> np.ndarray:
    """Return the sorted keys of (position in ``poi``, user) to leave out."""
    keys, rows = [np.empty(0, dtype=np.int64)], np.arange(len(poi))
    lists = [] if exclude is None else [(rows, exclude)]
    if is_by_id(exclude):
        ids = as_id_list(exclude.index, "exclude")
        codes = X.pois.known.id_codes.find(ids, "exclude=")
        lists = [(rows[poi == c], v) for c, v in zip(codes, exclude, strict=True)]
    for some, ids in lists:
        user = Ids.of(X.users).find_users(read_ids(ids, "exclude", "user"), "exclude=")
        keys.append(pair_key(some[:, None], user[user >= 0]).ravel())
    return np.sort(np.concatenate(keys))


def _have_been_near(
    X: Sequences, user: np.ndarray, poi: np.ndarray, km: float
) -> np.ndarray:
    """Return (n_pois, n_users) who has been to a place within a distance."""
    row, place = expand_ranges(X.places.offsets[user], X.places.offsets[user + 1])
    xyz = X.pois.xyz[X.places.code[place]]
    near = np.zeros((len(poi), len(user)), dtype=bool)
    for line, centre in zip(near, X.pois.xyz[poi], strict=True):
        line[row[distance_km(xyz, centre) <= km]] = True
    return near
