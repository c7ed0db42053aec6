"""Private against non-private accuracy. A comparison reads raw rows, so it is not private."""

from privdl.compare.comparison import Comparison, Result, compare

__all__ = ["Comparison", "Result", "compare"]
