"""Fitting on a Dask DataFrame, of which no process holds more than a part.

The table is read up to three times: to describe its POIs (`census`), to fetch a sample
of users for the ranker (`histories`), and to count (`sums`).
"""

from poiest._distributed.fit import fit_distributed

__all__ = ["fit_distributed"]
