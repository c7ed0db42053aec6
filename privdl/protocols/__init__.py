"""Learners. They see sites only through a `Plan`, and so never a row, a ledger or a sampler."""

import lazy_loader

# Names load on first use, so that a count or a prediction starts quickly. __init__.pyi lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
