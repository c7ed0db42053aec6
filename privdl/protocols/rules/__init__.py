"""Learners whose models people can read: conjunctions, boxes, decision lists and intervals."""

from privdl.protocols.rules import closure, consistent, intervals
from privdl.protocols.rules.closure import Box, OneRoundConjunction, OneRoundDisjunction
from privdl.protocols.rules.consistent import ConsistentDecisionList
from privdl.protocols.rules.greedy import DecisionList
from privdl.protocols.rules.intervals import Intervals
from privdl.protocols.rules.pooled import Conjunction, Disjunction

PROTOCOLS = (
    Conjunction,
    Disjunction,
    DecisionList,
    OneRoundConjunction,
    OneRoundDisjunction,
    Box,
    ConsistentDecisionList,
    Intervals,
)
SITE_HALVES = (closure.SITE_HALF, consistent.SITE_HALF, intervals.SITE_HALF)

__all__ = [
    "Box",
    "Conjunction",
    "ConsistentDecisionList",
    "DecisionList",
    "Disjunction",
    "Intervals",
    "OneRoundConjunction",
    "OneRoundDisjunction",
]
