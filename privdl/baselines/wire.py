"""The baselines' messages. Each function returns what the other side decodes."""

import math
from collections.abc import Iterable

import numpy as np

from privdl.baselines.parts import Array, Part
from privdl.queries.meter import Meter, pack, unpack


def send_examples(meter: Meter, x: Array, y: Array, copies: int = 1) -> Part:
    """Rows as JSON, each ending in its label."""
    rows = [[_cell(value) for value in row] for row in np.column_stack([x, y]).tolist()]
    received = np.array(meter.carry(rows, copies), float).reshape(len(y), x.shape[1] + 1)
    return received[:, :-1], received[:, -1].astype(np.int64)


def gather(meter: Meter, samples: Iterable[Part]) -> Part:
    """Each site sends its sample, and the centre pools them."""
    xs, ys = zip(*(send_examples(meter, x, y) for x, y in samples), strict=True)
    return np.concatenate(xs), np.concatenate(ys)


def send_bits(meter: Meter, bits: Array) -> Array:
    return unpack(meter.carry(pack(bits, 2)), np.full(len(bits), 2)).astype(bool)


def rounded(value: float) -> float:
    """To five significant digits, for a number that need not arrive exactly."""
    return float(f"{value:.5g}")


def _cell(value: float) -> float | None:
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() and abs(value) < 1e16 else value
