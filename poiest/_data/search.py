"""Finding POIs by the words of their names, categories and cuisines, or by meaning."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize

from poiest._data.pois import POITable
from poiest._data.purposes import is_link, words_of
from poiest._primitives.arrays import sorted_distinct
from poiest._primitives.frozen import per_object
from poiest.exceptions import InputError, mention

_MEANT = ("category", "cuisine")
_SEARCHED = ("name", *_MEANT)
_FILLERS = {"a", "an", "the", "to", "me", "some", "place"}
# What a match by meaning is worth in words, so that a cinema beats "See's" for "see a film".
_BY_MEANING = 1.5
# A category matches if its cosine reaches the first, and is within the second of the best.
LEAST_COSINE, MARGIN = 0.65, 0.02


@dataclass(frozen=True)
class WordIndex:
    """Which POIs have each of the `words_of` their texts."""

    words: dict[str, int]
    pois: sparse.csr_array  # (n_words, n_pois)

    def having(self, word: str) -> np.ndarray:
        """Return the sorted codes of the POIs with a word.

        One character of an unspaced script is found in the pairs that such text gives.
        """
        if len(word) == 1 and not word.isascii():
            rows = [row for pair, row in self._pairs if word in pair]
            return np.unique(self.pois[rows].indices)
        if (row := self.words.get(word)) is None:
            return self.pois.indices[:0]
        return self.pois.indices[self.pois.indptr[row] : self.pois.indptr[row + 1]]

    @cached_property
    def _pairs(self) -> list[tuple[str, int]]:
        return [(word, row) for word, row in self.words.items() if len(word) <= 2]


@per_object
def word_index(pois: POITable) -> WordIndex:
    """Return the index of a table that has no unknown POIs."""
    texts = [
        words or ()
        for name in filter(pois.has, _SEARCHED)
        for words in pois.text_cache.map(words_of, name, pois.column(name))
    ]
    poi = np.arange(len(texts)).repeat(np.fromiter(map(len, texts), int)) % len(pois)
    row, words = pd.factorize(np.fromiter(chain.from_iterable(texts), object))
    shape = len(words), len(pois)
    matrix = sparse.csr_array((np.ones(len(row), bool), (row, poi)), shape)
    return WordIndex({word: i for i, word in enumerate(words)}, matrix)


def search_words(query: str) -> dict[str, str]:
    """Map the `words_of` a query to how they were typed; "the" counts only by itself."""
    words = {word: typed for typed in query.split() for word in words_of(typed)}
    telling = {w: t for w, t in words.items() if not (w in _FILLERS or is_link(w))}
    return telling or words


def having(pois: POITable, word: str) -> np.ndarray:
    """Return the sorted codes of the POIs with a word, unknown ones too."""
    codes = word_index(pois.known).having(word).astype(np.int64)
    if len(pois) == pois.n_known:
        return codes
    return np.append(codes, pois.n_known + word_index(pois.unknown_part).having(word))


class Matches(NamedTuple):
    """The POIs that a query finds, in order of their codes, and how well each matches."""

    poi: np.ndarray
    n_words: np.ndarray

    @classmethod
    def of(cls, by_word: list[np.ndarray], by_meaning: np.ndarray) -> "Matches":
        """Join the POIs that have each word, and those whose category means the same."""
        found = np.concatenate([*by_word, by_meaning])
        entry = (poi := sorted_distinct(found)).searchsorted(found)
        worth = np.ones(len(entry))
        worth[len(entry) - len(by_meaning) :] = _BY_MEANING
        return cls(poi, np.bincount(entry, worth, len(poi)))

    def among(self, poi: np.ndarray) -> np.ndarray:
        """Return ``n_words`` of some POIs. It is meaningless for one that does not match."""
        return np.append(self.n_words, 0)[self.poi.searchsorted(poi)]


class TextModel:
    """Tells which categories and cuisines are nearest in meaning to a query.

    Parameters
    ----------
    model : str, path or object
        A sentence-transformers name or folder, or anything whose ``encode`` takes a list
        of texts and returns a vector for each.
    """

    def __init__(self, model: Any) -> None:
        is_name = isinstance(model, str | PathLike)
        if not (is_name or hasattr(model, "encode")):
            raise _refusal(model)
        self.encoder = _sentence_transformer(str(model)) if is_name else model

    def near(self, pois: POITable, query: str) -> np.ndarray:
        """Return the codes of the POIs whose labels mean about what a query does."""
        cells = [pd.Series(pois.column(name)) for name in filter(pois.has, _MEANT)]
        public = pois.public[:]
        labels = [str(label) for c in cells for label in c[public].dropna().unique()]
        if not labels:
            return np.empty(0, dtype=np.int64)
        by_encoder = _encoded(pois.text_cache)
        _, known = by_encoder.setdefault(id(self.encoder), (self.encoder, {}))
        if new := [label for label in labels if label not in known]:
            known.update(zip(new, self._unit_vectors(new), strict=True))
        cosine = np.array([*map(known.get, labels)]) @ self._unit_vectors([query])[0]
        near = np.array(labels)[cosine >= max(LEAST_COSINE, cosine.max() - MARGIN)]
        return np.flatnonzero(np.any([c.isin(near) for c in cells], axis=0))

    def _unit_vectors(self, texts: list[str]) -> np.ndarray:
        spaced = [text.replace("_", " ") for text in texts]
        return normalize(self.encoder.encode(spaced))


@per_object
def _encoded(owner: Any) -> dict[int, tuple[Any, dict[str, np.ndarray]]]:
    """Return a model's cache of the vectors that each encoder gave to its categories."""
    return {}


@cache
def _sentence_transformer(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ModuleNotFoundError as error:
        cure = """Install poiest's text extra: pip install ".[text]" in its folder."""
        raise ModuleNotFoundError(cure, name=error.name) from error

    try:
        return SentenceTransformer(name)
    except (OSError, ValueError) as error:
        raise _refusal(name) from error


def _refusal(model: Any) -> InputError:
    problem = mention("{} is no model that can be loaded.", text_model=model)
    cure = "Give a sentence-transformers name or folder, or an object with encode."
    return InputError(problem, cure, parameter="text_model")
