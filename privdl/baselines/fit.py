"""What a baseline returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from privdl.baselines.parts import Array
from privdl.errors import InputError
from privdl.queries.meter import Meter

Predictor = Callable[[Array], Array]
"""Maps a matrix to each row's label, or to its chance of label 1."""


@dataclass(frozen=True, repr=False)
class Fit:
    """A hypothesis, and the communication that it took. Not private.

    Attributes
    ----------
    meter : Meter
        Its `rounds` and `bits`.
    examples : int
        How many raw examples left their sites.

    Examples
    --------
    >>> import numpy as np
    >>> from privdl import baselines
    >>> x, y = np.array([[1.0], [-1.0]]), np.array([1, 0])
    >>> fit = baselines.mistake_bound([(x, y)], baselines.Perceptron())
    >>> fit.predict(x).tolist(), fit.examples
    ([1, 0], 1)
    """

    hypothesis: Predictor
    columns: int
    meter: Meter
    examples: int = 0

    def predict_proba(self, x: Array) -> Array:
        x = np.asarray(x)
        if x.ndim != 2 or x.shape[1] != self.columns or x.dtype.kind not in "biuf":
            raise InputError(f"X must be a numeric matrix with {self.columns} columns, as fitted.")
        chance = np.asarray(self.hypothesis(x.astype(float)) if len(x) else [], float)
        return np.column_stack([1 - chance, chance])

    def predict(self, x: Array) -> Array:
        return self.predict_proba(x).argmax(axis=1)

    def __repr__(self) -> str:
        cost = f"rounds={self.meter.rounds}, bits={self.meter.bits}, examples={self.examples}"
        return f"Fit(not private, {cost})"
