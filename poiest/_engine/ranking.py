"""From a recommender's candidates to ranks and top-k lists.

Everywhere a higher score wins, and of equal scores the lower POI code. Codes are a
fixed shuffle, so a tie earns what chance would.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from poiest._data.sequences import Queries, Sequences
from poiest._engine.candidates import (
    Candidates,
    Reasons,
    log_counts,
    popularity_plus,
    with_evidence,
)
from poiest._engine.eligibility import is_eligible, rule_out
from poiest._engine.shaping import novelty_penalty, pick
from poiest._primitives.selection import best_in_rows
from poiest._primitives.threads import map_threads
from poiest._primitives.time import NO_TIME

_SCORES_IN_A_CHUNK = 2**24
_CHECKINS_IN_A_CHUNK = 2**21
_QUERIES_IN_A_CHUNK = 512
_LEAST_PROBABILITY = 1e-300

Result = TypeVar("Result")


class Ranker:
    """What ranking asks of a model. By itself, it ranks POIs by their check-ins."""

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Score a shortlist for each query with a history."""
        return self.score_newcomers(X, queries)

    def score_newcomers(self, X: Sequences, queries: Queries) -> Candidates:
        """Score POIs for queries whose histories are empty: by popularity."""
        nothing = np.empty(0, dtype=np.int64)
        return popularity_plus(X, queries, nothing, nothing, np.empty(0))

    def _chunk_size(self, X: Sequences) -> int:
        """Return how many queries to score at once."""
        return _QUERIES_IN_A_CHUNK

    def _n_threads(self) -> int:
        """Return how many chunks to score at once."""
        return 1


class Ranking(NamedTuple):
    """Each query's best POIs, by query and then by rank."""

    query: np.ndarray
    poi: np.ndarray
    score: np.ndarray


NO_RANKING = Ranking(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def in_order(parts: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Join the columns of some rankings, and sort their rows by the first: the query."""
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return [column[order] for column in columns]


def chunks(queries: Queries, most: int) -> Iterator[tuple[np.ndarray, Queries]]:
    """Yield positions of queries and those queries, in chunks of bounded memory.

    Within a chunk, histories have a similar length and are all empty or all not, and
    all queries or none tell the time, and a point.
    """
    length = queries.length
    kind = 2 * (length > 0)
    if queries.time is not None:
        kind += queries.time != NO_TIME
    if queries.conditions is not None:
        kind += 4 * np.isfinite(queries.conditions.spread_km)
    for number in sorted(set(kind.tolist())):
        order = np.flatnonzero(kind == number)
        order = order[np.argsort(-length[order], kind="stable")]
        while len(order):
            fits = _CHECKINS_IN_A_CHUNK // max(length[order[0]], 1)
            size = min(max(fits, 1), most)
            rows, order = order[:size], order[size:]
            chunk = queries[rows]
            yield rows, chunk if number % 2 else replace(chunk, time=None, clock=None)


def dense_chunks(X: Sequences, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Split rows so that a score for every POI in each part fits in memory."""
    size = max(_SCORES_IN_A_CHUNK // len(X.pois), 1)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _shortlists(model: Ranker, X: Sequences, queries: Queries) -> Candidates:
    """Return a chunk's candidates that are eligible, and that no unlisted POI can beat."""
    score = model.score_candidates if queries.length[0] else model.score_newcomers
    candidates = with_evidence(score(X, queries), X, queries)
    _refuse_nan(candidates.score)
    is_safe = candidates.score > candidates.ceiling[:, None]
    if queries.shaping is not None and queries.shaping.novelty.any():
        # `_best` then applies a ceiling of its own.
        is_safe = candidates.score > -np.inf
    query, column = np.nonzero(is_safe)
    eligible = is_eligible(X, queries, query, candidates.poi[query, column])
    kept = query[eligible], column[eligible]
    scores = np.full(candidates.score.shape, -np.inf)
    scores[kept] = candidates.score[kept]
    return replace(candidates, score=scores)


def _full_scores(
    candidates: Candidates, X: Sequences, queries: Queries, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield some rows of a chunk, and their score for each POI that is eligible."""
    for part in dense_chunks(X, rows):
        scores = np.asarray(candidates.score_all(part))
        if scores.dtype.kind != "f" or not scores.flags.writeable:
            scores = scores.astype(float)
        _refuse_nan(scores)
        rule_out(X, queries[part], scores)
        yield part, scores


def probabilities(candidates: Candidates, X: Sequences, queries: Queries) -> np.ndarray:
    """Return each eligible POI's probability, from logs, and -inf for the others."""
    logs = candidates.score_all(np.arange(len(queries)))
    rule_out(X, queries, logs)
    return np.where(logs > -np.inf, np.exp(logs.clip(max=0)), logs)


def _refuse_nan(scores: np.ndarray) -> None:
    if np.isnan(scores.max(initial=0)):
        raise FloatingPointError("The model gave a score of NaN. Fit it again.")


def _map_chunks(
    answer: Callable[[np.ndarray, Queries, Candidates], Result],
    model: Ranker,
    X: Sequences,
    queries: Queries,
    k: int | None = None,
) -> list[Result]:
    """Call a function with each of the `chunks` of some queries, and its shortlists."""

    def answer_chunk(part: tuple[np.ndarray, Queries]) -> Result:
        rows, chunk = part
        return answer(rows, chunk, _shortlists(model, X, replace(chunk, k=k)))

    parts = list(chunks(queries, model._chunk_size(X)))
    return list(map_threads(answer_chunk, parts, model._n_threads()))


def top_k(model: Ranker, X: Sequences, queries: Queries, k: int) -> Ranking:
    """Return each query's k best eligible POIs."""

    def answer(rows: np.ndarray, chunk: Queries, candidates: Candidates) -> Ranking:
        query, poi, score = _top_of_chunk(X, chunk, candidates, k)
        return Ranking(rows[query], poi, score)

    return Ranking(*in_order([NO_RANKING, *_map_chunks(answer, model, X, queries, k)]))


def top_k_with_reasons(
    model: Ranker, X: Sequences, queries: Queries, k: int
) -> tuple[Ranking, Reasons]:
    """Return `top_k`, and why the model recommends each of its POIs."""

    def answer(rows: np.ndarray, chunk: Queries, candidates: Candidates) -> Any:
        query, poi, score = _top_of_chunk(X, chunk, candidates, k)
        if candidates.reasons is None or not len(poi):
            return rows[query], poi, score, *Reasons.popularity(len(poi))
        return rows[query], poi, score, *candidates.reasons(query, poi)

    nothing = (*NO_RANKING, *Reasons.popularity(0))
    columns = in_order([nothing, *_map_chunks(answer, model, X, queries, k)])
    return Ranking(*columns[:3]), Reasons(*columns[3:])


def reasons_for(
    model: Ranker, X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Return why a model would recommend any (query, POI) pairs, in words."""
    text, named = Reasons.popularity(len(poi)).text, np.unique(query)

    def explain(rows: np.ndarray, _: Queries, candidates: Candidates) -> None:
        line, pair = np.nonzero(named[rows, None] == query)
        if candidates.reasons is not None:
            text[pair] = candidates.reasons(line, poi[pair]).text

    _map_chunks(explain, model, X, queries[named])
    return text


def _top_of_chunk(
    X: Sequences, queries: Queries, candidates: Candidates, k: int
) -> Ranking:
    """Pick from the shortlists and, for those that run short, from every POI's score."""
    poi, scores, ceiling = candidates.poi, candidates.score, candidates.ceiling
    row, column = _best(X, queries, candidates, poi, scores, k, ceiling)
    best = Ranking(row, poi[row, column], scores[row, column])
    short = (np.bincount(row, minlength=len(queries)) < k) & (ceiling > -np.inf)
    if short.any():
        parts = [[array[~short[row]] for array in best]]
        for rows, scores in _full_scores(candidates, X, queries, np.flatnonzero(short)):
            poi = np.broadcast_to(np.arange(scores.shape[1]), scores.shape)
            row, column = _best(X, queries[rows], candidates, poi, scores, k)
            parts.append([rows[row], column, scores[row, column]])
        best = Ranking(*in_order(parts))
    if candidates.in_logs:
        return best._replace(score=np.maximum(np.exp(best.score), _LEAST_PROBABILITY))
    return best


def _best(
    X: Sequences,
    queries: Queries,
    candidates: Candidates,
    poi: np.ndarray,
    scores: np.ndarray,
    k: int,
    ceiling: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column of each query's list, among scores of some POIs.

    An entry that a POI under the ``ceiling`` might beat is not picked.
    """
    if queries.shaping is None:
        return best_in_rows(scores, min(k, max(scores.shape[1], 1)))
    merit, novelty = scores.astype(float), queries.shaping.novelty[:, None]
    if novelty.any():
        if candidates.novelty_penalty is not None:
            penalty = candidates.novelty_penalty(novelty, poi)
        else:
            popularity = X.pois.count if candidates.are_counts else X.pois.visitors
            penalty = novelty_penalty(novelty, popularity[poi])
        if candidates.are_counts and not candidates.in_logs:
            merit = log_counts(X.pois, merit)
            ceiling = None if ceiling is None else log_counts(X.pois, ceiling)
        merit -= penalty
        if ceiling is not None and candidates.unvisited is not None:
            lifted = np.maximum(ceiling - candidates.unvisited, 0)
            ceiling = ceiling - np.where(lifted < np.inf, lifted, 0) * novelty[:, 0]
        if ceiling is not None:
            merit[merit <= ceiling[:, None]] = -np.inf
    is_all = ceiling is None or bool((ceiling == -np.inf).all())
    return pick(X.pois, queries.shaping, poi, merit, k, is_all=is_all)


def rank_among(scores: np.ndarray, target: int) -> float:
    """Return the target's rank from 1, or inf if it cannot be recommended."""
    if target >= len(scores) or scores[target] == -np.inf:
        return np.inf
    ahead = np.count_nonzero(scores[:target] >= scores[target])
    return float(1 + ahead + np.count_nonzero(scores[target:] > scores[target]))


def target_ranks(model: Ranker, X: Sequences, queries: Queries) -> np.ndarray:
    """Rank each query's target among the eligible POIs."""
    ranks = np.full(len(queries), np.inf)

    def rank(rows: np.ndarray, chunk: Queries, candidates: Candidates) -> None:
        target = X.poi[chunk.stop]
        listed = (candidates.poi == target[:, None]) & (candidates.score > -np.inf)
        for row, column in zip(*np.nonzero(listed), strict=True):
            ranks[rows[row]] = rank_among(candidates.score[row], column)
        unlisted = ~listed.any(axis=1) & (candidates.ceiling > -np.inf)
        unlisted &= is_eligible(X, chunk, np.arange(len(chunk)), target)
        unranked = np.flatnonzero(unlisted)
        for part, scores in _full_scores(candidates, X, chunk, unranked):
            ranks[rows[part]] = list(map(rank_among, scores, target[part]))

    _map_chunks(rank, model, X, queries)
    return ranks


def sampled_ranks(
    model: Ranker, X: Sequences, queries: Queries, negatives: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rank targets among eligible POIs drawn from outside their histories.

    Also return how many there were to draw, up to ``negatives``.
    """
    ranks, drawn = np.empty(len(queries)), np.empty(len(queries), dtype=np.int64)
    for rows, chunk in chunks(queries, model._chunk_size(X)):
        candidates, everyone = _shortlists(model, X, chunk), np.arange(len(chunk))
        for part, scores in _full_scores(candidates, X, chunk, everyone):
            for row, line in zip(rows[part].tolist(), scores, strict=True):
                free = np.flatnonzero(_unvisited(X, queries[[row]]))
                drawn[row] = min(negatives, len(free))
                rng = np.random.default_rng([seed, row])
                target = X.poi[queries.stop[row]]
                rivals = rng.choice(free, drawn[row], replace=False)
                kept = np.sort(np.append(rivals[rivals < len(line)], target))
                column = int(kept.searchsorted(target))
                ranks[row] = rank_among(line[kept[kept < len(line)]], column)
    return ranks, drawn


def _unvisited(X: Sequences, query: Queries) -> np.ndarray:
    """Mark the eligible POIs outside one query's history and target."""
    scores = np.zeros((1, len(X.pois)), dtype=np.float32)
    rule_out(X, query, scores)
    scores[0, X.poi[query.start[0] : query.stop[0] + 1]] = -np.inf
    return scores[0] == 0


def ndcg(ranks: np.ndarray, k: int) -> np.ndarray:
    """Return each target's NDCG@k."""
    return np.where(ranks <= k, 1 / np.log2(1 + ranks), 0.0)
