"""Learners. They see sites only through a `Plan`, and so never a row, a ledger or a sampler."""

from privdl.protocols.model import Hypothesis, Model
from privdl.protocols.protocol import Protocol

__all__ = ["Hypothesis", "Model", "Protocol"]
