"""Predict which place a person visits next."""

import pkgutil

import lazy_loader

__version__ = "0.3.0"

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted({*_names} - {module.name for module in pkgutil.iter_modules(__path__)})
