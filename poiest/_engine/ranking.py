"""From a recommender's candidates to ranks and top-k lists.

Everywhere a higher score wins, and of equal scores the lower POI code. Codes are a
fixed shuffle, so a tie earns what chance would.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.candidates import Candidates, log_counts, with_evidence
from poiest._engine.eligibility import is_eligible, rule_out
from poiest._engine.shaping import novelty_penalty, pick
from poiest._primitives.selection import best_in_rows
from poiest._primitives.time import NO_TIME

_SCORES_IN_A_CHUNK = 2**24
_CHECKINS_IN_A_CHUNK = 2**21
_QUERIES_IN_A_CHUNK = 512
_LEAST_PROBABILITY = 1e-300


class Ranker(Protocol):
    """What ranking asks of a recommender."""

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates: ...

    def score_newcomers(self, X: Sequences, queries: Queries) -> Candidates: ...


class Ranking(NamedTuple):
    """Each query's best POIs, by query and then by rank."""

    query: np.ndarray
    poi: np.ndarray
    score: np.ndarray


def chunks(queries: Queries) -> Iterator[tuple[np.ndarray, Queries]]:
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
            size = min(max(fits, 1), _QUERIES_IN_A_CHUNK)
            rows, order = order[:size], order[size:]
            chunk = queries[rows]
            yield rows, chunk if number % 2 else replace(chunk, time=None, clock=None)


def dense_chunks(X: Sequences, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Split rows so that a score for every POI in each part fits in memory."""
    size = max(_SCORES_IN_A_CHUNK // len(X.pois), 1)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _shortlists(model: Ranker, X: Sequences, queries: Queries) -> Candidates:
    """Return a chunk's candidates, less those that are ineligible or might be beaten."""
    score = model.score_candidates if queries.length[0] else model.score_newcomers
    candidates = with_evidence(score(X, queries), X, queries)
    _refuse_nan(candidates.score)
    query, column = np.nonzero(candidates.score > candidates.ceiling[:, None])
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


def _refuse_nan(scores: np.ndarray) -> None:
    if np.isnan(scores.max(initial=0)):
        raise FloatingPointError("The model gave a score of NaN. Fit it again.")


def top_k(model: Ranker, X: Sequences, queries: Queries, k: int) -> Ranking:
    """Return each query's k best eligible POIs."""
    parts = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for rows, chunk in chunks(queries):
        candidates = _shortlists(model, X, chunk)
        row, column = _best(
            X,
            chunk,
            candidates,
            candidates.poi,
            candidates.score,
            k,
            candidates.ceiling,
        )
        short = np.bincount(row, minlength=len(rows)) < k
        short &= candidates.ceiling > -np.inf
        found = []
        if short.any():
            row, column = row[~short[row]], column[~short[row]]
            for part, scores in _full_scores(
                candidates, X, chunk, np.flatnonzero(short)
            ):
                codes = np.broadcast_to(np.arange(scores.shape[1]), scores.shape)
                line, poi = _best(X, chunk[part], candidates, codes, scores, k)
                found.append((part[line], poi, scores[line, poi]))
        found.append((row, candidates.poi[row, column], candidates.score[row, column]))
        for row, poi, score in found:
            if candidates.in_logs:
                score = np.maximum(np.exp(score), _LEAST_PROBABILITY)
            parts.append((rows[row], poi, score))
    query, poi, score = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(query, kind="stable")
    return Ranking(query[order], poi[order], score[order])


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
    for rows, chunk in chunks(queries):
        candidates, target = _shortlists(model, X, chunk), X.poi[chunk.stop]
        listed = (candidates.poi == target[:, None]) & (candidates.score > -np.inf)
        for row, column in zip(*np.nonzero(listed), strict=True):
            ranks[rows[row]] = rank_among(candidates.score[row], column)
        unlisted = ~listed.any(axis=1) & (candidates.ceiling > -np.inf)
        unlisted &= is_eligible(X, chunk, np.arange(len(chunk)), target)
        for part, scores in _full_scores(
            candidates, X, chunk, np.flatnonzero(unlisted)
        ):
            ranks[rows[part]] = list(map(rank_among, scores, target[part]))
    return ranks


def sampled_ranks(
    model: Ranker, X: Sequences, queries: Queries, negatives: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rank targets among eligible POIs drawn from outside their histories.

    Also return how many there were to draw, up to ``negatives``.
    """
    ranks, drawn = np.empty(len(queries)), np.empty(len(queries), dtype=np.int64)
    for rows, chunk in chunks(queries):
        candidates, everyone = _shortlists(model, X, chunk), np.arange(len(chunk))
        for part, scores in _full_scores(candidates, X, chunk, everyone):
            for row, line in zip(rows[part].tolist(), scores, strict=True):
                free = np.flatnonzero(_unvisited(X, queries[[row]]))
                drawn[row] = min(negatives, len(free))
                rng, target = (
                    np.random.default_rng([seed, row]),
                    X.poi[queries.stop[row]],
                )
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
