"""What a statistic returns."""

import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Protocol

import numpy as np

from privdl.core.expressions import Floats
from privdl.core.schema import Date
from privdl.queries import Noise
from privdl.queries.guarantee import Guarantee

SWAMPED = "?"
Ends = tuple[Floats, Floats]


class Estimate(Protocol):
    """Noisy figures, one for each group."""

    @property
    def value(self) -> Floats: ...

    @property
    def sd(self) -> Floats | float: ...

    @property
    def noises(self) -> tuple[Noise, ...]: ...

    def interval(self, confidence: float) -> Ends: ...


@dataclass(frozen=True, repr=False, eq=False)
class Statistic:
    """A noisy number, or an array of them with an axis for each column that groups the rows.

    Attributes
    ----------
    value : float or ndarray
        For a date column, days since 1970-01-01. `to_frame` and `to_dict` give dates.
    sd : float or ndarray
        The standard deviation of the noise. Counts and sums have one for all their cells.
    labels : dict
        For each axis, its categories or bins. A column's last, None, is for missing values.
    guarantee : Guarantee
        What was spent.

    Examples
    --------
    >>> import privdl
    >>> site = privdl.ExactSite({"age": [30, 40]}, privdl.Schema.of({"age": {"range": [0, 100]}}))
    >>> privdl.count(site, epsilon=1).to_dict()["value"]
    2.0
    """

    name: str
    estimate: Estimate
    guarantee: Guarantee
    labels: dict[str, list[Any]]
    dates: bool = False
    widest: float = math.inf  # An interval this wide says next to nothing that the schema does not.

    @property
    def value(self) -> Any:
        return self._shaped(self.estimate.value)

    @property
    def sd(self) -> Any:
        sd = self.estimate.sd
        return self._shaped(sd) if isinstance(sd, np.ndarray) else sd

    @property
    def noises(self) -> tuple[Noise, ...]:
        return self.estimate.noises

    def interval(self, confidence: float = 0.95) -> tuple[Any, Any]:
        """Limits that cover the noise, not the sampling of the rows, and one cell at a time."""
        low, high = self.estimate.interval(confidence)
        return self._shaped(low), self._shaped(high)

    def records(self, confidence: float = 0.95) -> list[dict[str, Any]]:
        """For each cell: its labels, `value`, `low` and `high`.

        Beside a column of one of those names, the three are `noisy_value` and so on.
        """
        headings = ["value", "low", "high"]
        while self.labels.keys() & headings:
            headings = [f"noisy_{heading}" for heading in headings]
        numbers = zip(*(a.ravel().tolist() for a in self._figures(confidence)), strict=True)
        return [
            dict(zip([*self.labels, *headings], [*cell, *line], strict=True))
            for cell, line in zip(product(*self.labels.values()), numbers, strict=True)
        ]

    def readable(self) -> list[dict[str, Any]]:
        """`records` for people to read, with "?" for a value that the noise swamps."""
        records, (low, high) = self.records(), self.interval()
        for record, width in zip(records, np.ravel(high - low), strict=True):
            if width >= self.widest:
                record[list(record)[-3]] = SWAMPED
        return records

    def to_frame(self, confidence: float = 0.95) -> Any:
        """`records` as a DataFrame."""
        return frame_of(self.records(confidence), list(self.labels))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        value, low, high = (
            (figure.astype(str) if self.dates else figure).tolist()
            for figure in self._figures(0.95)
        )
        return (
            {"statistic": self.name, "value": value, "interval": [low, high]}
            | {"sd": np.asarray(self.sd).tolist()}
            | ({"labels": self.labels} if self.labels else {})
            | {"guarantee": self.guarantee.model_dump(mode="json")}
        )

    def _shaped(self, numbers: Floats) -> Any:
        shape = [len(cells) for cells in self.labels.values()]
        return numbers.reshape(shape) if shape else float(numbers.item())

    def _figures(self, confidence: float) -> list[Any]:
        figures = [np.asarray(x) for x in (self.value, *self.interval(confidence))]
        return [np.vectorize(nearest_date, [object])(x) for x in figures] if self.dates else figures

    def _repr_html_(self) -> str:
        table = frame_of(self.readable(), list(self.labels))
        caption = f"{self.name}, with 95% intervals for the noise. Spent: {self.guarantee}."
        return f"{table.to_html(index=False)}<p>{html.escape(caption)}</p>"

    def __repr__(self) -> str:
        # Shared noise rests on an assumption, which the caller's own epsilon does not show.
        spent = f"\nSpent {self.guarantee}." if self.guarantee.shared else ""
        if self.labels:
            return f"{self.name}\n{frame_of(self.readable(), list(self.labels))}{spent}"
        value, low, high = self.records()[0].values()
        if not self.dates:
            value, low, high = rounded(value, low, high)
        if self.readable()[0]["value"] == SWAMPED:
            value = SWAMPED
        return f"{self.name}: {value} (95% interval {low} to {high}){spent}"


def rounded(value: float, low: float, high: float) -> list[str]:
    """A figure and its limits, to three digits of the interval's width."""
    width = high - low if math.isfinite(high) else abs(value)
    places = 2 - math.floor(math.log10(width)) if width > 0 else 10
    return [f"{round(x, places):z,.15g}" for x in (value, low, high)]


def p_text(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def nearest_date(days: float) -> Any:
    return Date.to_date(round(days))


def frame_of(records: Sequence[Mapping[str, Any]], labels: Sequence[str]) -> Any:
    """A DataFrame in which the columns `labels` keep their types: beside None, 1 is not 1.0."""
    import pandas as pd

    return pd.DataFrame(
        {
            name: pd.Series([r[name] for r in records], dtype=object if name in labels else None)
            for name in records[0]
        }
    )
