"""Boosting through the oracle."""

from privdl.protocols.boosting.additive import Boosting

PROTOCOLS = (Boosting,)

__all__ = ["Boosting"]
