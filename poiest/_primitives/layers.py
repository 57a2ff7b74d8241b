"""When the recent additions to a large structure are merged into its base.

Counts, ids, places and histories each keep additions in a small second layer, so that
an update costs by its batch. Merging costs by the base, so it must be rare.
"""


def should_merge(n_recent: int, n_base: int, *, fewest: int, share: int = 16) -> bool:
    """Tell whether the additions are past ``fewest``, and one ``share``-th of the base."""
    return n_recent > max(fewest, n_base // share)
