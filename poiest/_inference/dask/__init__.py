"""Dask DataFrames. Dask is an extra, so it is imported only once there is one."""

from poiest._inference.dask.answers import lazy_ranked_table
from poiest._inference.dask.partitions import is_dask_frame

__all__ = ["is_dask_frame", "lazy_ranked_table"]
