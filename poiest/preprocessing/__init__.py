"""Transformers from a table of check-ins to what a recommender reads."""

import lazy_loader

# Each name of __init__.pyi is imported on first use, as only a few need torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
