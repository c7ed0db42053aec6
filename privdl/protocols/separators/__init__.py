"""Linear separators, learned by passing vectors between sites."""

from privdl.protocols.separators import average, perceptron
from privdl.protocols.separators.average import SeparatorAverage
from privdl.protocols.separators.perceptron import MarginPerceptron

PROTOCOLS = (SeparatorAverage, MarginPerceptron)
SITE_HALVES = (average.SITE_HALF, perceptron.SITE_HALF)

__all__ = ["MarginPerceptron", "SeparatorAverage"]
