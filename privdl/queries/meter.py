"""Counting the rounds and bits of a protocol, on its messages as they are encoded."""

import base64
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from privdl.errors import InputError


@dataclass
class Meter:
    """A round is one message from the centre to some sites, and their replies."""

    rounds: int = 0
    bits: int = 0

    def count(self, text: str, copies: int = 1) -> None:
        self.bits += 8 * len(text.encode()) * copies

    def carry(self, message: Any, copies: int = 1) -> Any:
        """Count `message` as compact JSON, and return what the other side would decode."""
        self.count(text := encoded(message), copies)
        return json.loads(text)


def encoded(message: Any) -> str:
    return json.dumps(message, separators=(",", ":"), allow_nan=False)


def pack(values: ArrayLike, limits: ArrayLike) -> str:
    """Whole numbers, each from 0 to below its limit, as text that a JSON message can hold.

    Each takes the bits that its limit needs, and base 64 adds a third. So the length of the text
    depends on the limits alone.
    """
    numbers = np.asarray(values, np.int64)
    owners, shifts = _layout(np.broadcast_to(limits, numbers.shape))
    return base64.b64encode(np.packbits(numbers[owners] >> shifts & 1).tobytes()).decode()


def unpack(text: str, limits: ArrayLike) -> NDArray[np.int64]:
    """The numbers that `pack` was given, one for each of `limits`."""
    limits = np.asarray(limits, np.int64)
    owners, shifts = _layout(limits)
    try:
        bits = np.unpackbits(np.frombuffer(base64.b64decode(text, validate=True), np.uint8))
    except (TypeError, ValueError):
        bits = None
    if bits is not None and 0 <= len(bits) - len(owners) < 8:
        numbers = np.zeros(len(limits), np.int64)
        np.add.at(numbers, owners, bits[: len(owners)].astype(np.int64) << shifts)
        if (numbers < limits).all():
            return numbers
    raise InputError("A message does not fit the schema. Run one version of privdl everywhere.")


def _layout(limits: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each bit of a packed text: the number that it belongs to, and its place in that."""
    widths = np.frexp(limits - 1)[1]
    owners = np.repeat(np.arange(len(widths)), widths)
    return owners, np.arange(len(owners)) - (widths.cumsum() - widths)[owners]
