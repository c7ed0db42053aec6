"""What a budget buys, and what an accuracy costs. Nothing here spends, or reads a row."""

from privdl.planning.forecast import Forecast, plan
from privdl.planning.preview import Preview, preview

__all__ = ["Forecast", "Preview", "plan", "preview"]
