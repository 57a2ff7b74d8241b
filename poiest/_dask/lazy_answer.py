"""The type of a lazy answer. Importing this module imports Dask."""

from typing import Any

import dask.dataframe as dd


class LazyAnswer(dd.DataFrame):
    """A Dask DataFrame with ``attrs``, as a local answer has."""

    def __init__(self, frame: dd.DataFrame, attrs: dict[str, Any]) -> None:
        super().__init__(frame.expr)
        self._attrs = attrs

    @property
    def attrs(self) -> dict[str, Any]:
        """The lazy ``n_skipped`` and ``skipped``, if bad requests are skipped."""
        return self._attrs
