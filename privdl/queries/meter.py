"""Counting the rounds and bits of a protocol, on its messages as they are encoded."""

import json
from dataclasses import dataclass
from typing import Any


@dataclass
class Meter:
    """A round is one message from the centre to some sites, and their replies."""

    rounds: int = 0
    bits: int = 0

    def count(self, encoded: str, copies: int = 1) -> None:
        self.bits += 8 * len(encoded.encode()) * copies

    def carry(self, message: Any, copies: int = 1) -> Any:
        """Count `message` as compact JSON, and return what the other side would decode."""
        encoded = json.dumps(message, separators=(",", ":"), allow_nan=False)
        self.count(encoded, copies)
        return json.loads(encoded)
