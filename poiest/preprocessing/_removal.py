"""Removing users and POIs from what a sequencer remembers."""

from dataclasses import replace

import numpy as np

from poiest._data.encode import counted, shuffled_pois
from poiest._data.memory import Memory
from poiest._data.privacy import UNSTATED
from poiest._data.sequences import Removal, Sequences, recounted
from poiest._primitives.time import NO_TIME
from poiest.exceptions import InputError
from poiest.preprocessing._update import with_strays_marked


def kept_private_by(memory: Memory, theirs: Sequences) -> np.ndarray:
    """Return the private places, shared with others, that may owe it to some histories.

    Those may hold the only mark of a home, or the only regular of a listed place.
    """
    pois, rest = memory.pois, recounted(memory.pois, theirs, None)
    poi = np.unique(theirs.poi)
    at_risk = pois.home[poi] | (pois.listed[poi] & (rest.regulars[poi] <= 0))
    at_risk &= pois.private[poi] & (pois.listed_private[poi] == UNSTATED)
    others = np.setdiff1d(memory.visitors_of(poi[at_risk]), theirs.user_codes)
    return np.intersect1d(poi[at_risk], memory.histories(others).poi)


def remove_users(
    memory: Memory, codes: np.ndarray, places: np.ndarray
) -> tuple[Memory, Removal]:
    """Return the memory without some users, and ``places`` that are known to be theirs.

    It is as if they had never been in it, except that places keep their descriptions.
    """
    users = np.setdiff1d(np.arange(len(memory.users)), codes)
    if not len(users):
        raise InputError(
            "These are all of the model's users, so nothing would be left.",
            "Delete the model instead.",
            parameter="users",
        )
    X, pois = memory.histories(users), memory.pois
    theirs = memory.histories(codes)
    unvisited = np.bincount(X.poi, minlength=len(pois)) == 0
    gone = unvisited & ~pois.listed
    gone[theirs.poi] |= (unvisited & pois.private)[theirs.poi]
    gone[places] |= unvisited[places]
    unlisted = memory.unlisted
    if (gone & pois.listed).any():
        unlisted = unlisted.with_users(pois.ids[gone & pois.listed], 0)
    kept = np.flatnonzero(~gone)
    n_fitted = int(kept.searchsorted(memory.n_fitted_pois))
    by_time = X.poi[np.lexsort((pois.lon[X.poi], pois.lat[X.poi], X.time))]
    fitted = shuffled_pois(kept.searchsorted(by_time), pois.take(kept), n_fitted)
    kept[:n_fitted] = kept[fitted]
    new_code = np.full(len(pois), -1)
    new_code[kept] = np.arange(len(kept))
    X = replace(
        X, poi=new_code[X.poi], pois=pois.take(kept), user_codes=np.arange(len(users))
    )
    X = with_strays_marked(counted(X))
    forgotten, memory = memory.forgotten, Memory.of(X, n_fitted)

    # Their own clocks may be wrong, so only the others' rows say where the data ends.
    end = memory.last_time or NO_TIME
    later, time = (
        theirs.users[theirs.owner[theirs.time > end]],
        theirs.time[theirs.time > end],
    )
    forgotten = forgotten.with_users(theirs.users, end).with_users(
        later, time, since=time
    )
    memory = replace(memory, forgotten=forgotten, unlisted=unlisted)
    return memory, Removal(memory.everything, kept, users)


def remove_individuals(memory: Memory, min_people: int) -> tuple[Memory, Removal]:
    """Return a memory with no user, private place, or POI that few people went to.

    A public venue of the catalogue stays, as if no one had visited it.
    """
    X, pois = memory.everything, memory.pois
    crowded = ~pois.private & (pois.visitors >= min_people)
    kept = np.flatnonzero(crowded | (pois.listed & ~pois.private))
    if not len(kept):
        raise InputError(
            f"No public POI has {min_people} visitors, so a model to hand on would be "
            "empty.",
            "Fit on more people's check-ins, or keep this model private.",
            parameter="histories",
        )
    count, visitors = pois.count * crowded, pois.visitors * crowded
    pois = replace(pois, count=count, visitors=visitors, regulars=0 * pois.regulars)
    shown, hidden = pois.take(kept), np.flatnonzero(~crowded)
    new_code = np.full(len(pois), -1)
    new_code[kept] = np.arange(len(kept))
    new_code[hidden] = len(kept) + np.arange(len(hidden))
    unknown = shown.unknown(pois.id_codes.values[hidden])
    X = replace(X, poi=new_code[X.poi], pois=shown.with_unknown(unknown))
    memory = replace(
        memory.without_histories(),
        pois=shown,
        n_fitted_pois=int(kept.searchsorted(memory.n_fitted_pois)),
        min_people=min_people,
    )
    return memory, Removal(X, kept, np.empty(0, dtype=np.int64), min_people)
