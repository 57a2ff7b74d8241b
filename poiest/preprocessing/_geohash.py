"""SANST's grid cells (section 4.1.1)."""

from dataclasses import replace
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from poiest._data.sequences import Sequences, check_sequences
from poiest._primitives.geo import GEOHASH_ALPHABET, geohash_digits
from poiest._primitives.parameters import Interval, check_parameters
from poiest._primitives.step import SequenceTransformer
from poiest.exceptions import InputError


class GeohashEncoder(SequenceTransformer):
    """Give a model the geohash of each POI, known or not.

    Parameters
    ----------
    precision : int, default=12
        Base-32 characters, from 1 to 12.

    Attributes
    ----------
    precision_ : int
        The precision at fit.

    References
    ----------
    Guo and Qi (2020). SANST: a self-attentive network for next point-of-interest
    recommendation. arXiv:2001.10379.

    Examples
    --------
    >>> from poiest import GeohashEncoder
    >>> GeohashEncoder(precision=7).encode(lat=[1.2834], lon=[103.8607]).tolist()
    ['w21z73t']
    """

    _allowed = {"precision": [Interval(Integral, 1, 12)]}

    def __init__(self, precision: int = 12) -> None:
        self.precision = precision

    def fit(self, X: Sequences, y: None = None) -> Self:
        """Check the parameters."""
        check_parameters(self)
        check_sequences(X, self)
        self.precision_ = int(self.precision)
        return self

    def transform(self, X: Sequences) -> Sequences:
        """Mark the sequences, so that the model encodes the POIs it needs."""
        check_is_fitted(self)
        encoding = check_sequences(X, self).encoding
        return replace(X, encoding=replace(encoding, geohash_precision=self.precision_))

    def encode(self, lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
        """Return the geohashes of points as strings."""
        check_parameters(self)
        if not (np.all(np.abs(lat) <= 90) and np.all(np.abs(lon) <= 180)):
            raise InputError(
                "lat must be within [-90, 90] and lon within [-180, 180].",
                "Are they swapped?",
            )
        digits = geohash_digits(lat, lon, self.precision)
        return np.array(list(GEOHASH_ALPHABET))[digits].view(f"U{self.precision}")[:, 0]
