"""The contract that every recommender keeps, as checks to run on your own."""

from poiest.testing._contract import CHECKS, Case, check_recommender

__all__ = ["CHECKS", "Case", "check_recommender"]
