"""Dask DataFrames. Dask is an extra, so it is imported only once there is one.

`answers` asks lazily. `fit` reads a table up to three times, and no process holds more
than a part of it: to describe its POIs (`census`), to fetch a sample of users to train
on (`histories`), and to count (`sums`).
"""
