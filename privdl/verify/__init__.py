"""Empirical tests of a privacy claim. They can find a violation; they cannot prove privacy."""

from privdl.verify.checks import suite
from privdl.verify.replaying import replay
from privdl.verify.sampling import sample
from privdl.verify.verdict import Verdict

__all__ = ["Verdict", "replay", "sample", "suite"]
