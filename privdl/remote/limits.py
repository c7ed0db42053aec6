"""How much work a server takes on. Each limit reads the request alone, never the rows."""

import time
from dataclasses import asdict, dataclass, field
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from privdl.core.schema import Strict
from privdl.core.work import Work
from privdl.errors import InputError

BYTES_PER_REQUEST = 100_000  # A long request or reply counts as one more for each such part.
BURST_SECONDS = 5
DAY_SECONDS = 86_400
LONG_BODY_BYTES = 200_000
SMALL_QUERY = Work(passes=2_000, weights=32, numbers=20_000)  # These do not wait for larger ones.


class Limits(Strict):
    """Settings that guard a server's time and memory. None bears on privacy."""

    body_bytes: PositiveInt = 8_000_000
    body_seconds: PositiveFloat = 60  # For a body to arrive.
    rate: Annotated[float, Field(ge=0.2)] = 500  # Requests a second, for each token.
    at_once: PositiveInt = 4  # Requests of one analyst in work. Their others wait.
    daily_bytes: PositiveInt = 2_000_000_000  # Of one analyst's requests and answers, all stored.
    # Analysts take turns at these, one place each. So they bound the whole server's memory.
    small_queries: PositiveInt = 2
    large_queries: PositiveInt = 1
    long_bodies: PositiveInt = 2
    halves: PositiveInt = 2
    idle_seconds: Annotated[float, Field(gt=0, le=1e6)] = 30  # Until a half's idle process ends.
    passes: PositiveInt = 50_000  # Over the rows, for one query.
    weights: PositiveInt = 600  # Of one `Sum`. Each takes 0.25 MB while a block is summed.
    numbers: PositiveInt = 500_000  # In one answer.
    half_queries: PositiveInt = 5_000  # Asked by one run of a site half.
    half_seconds: Annotated[float, Field(gt=0, le=1e6)] = 60  # Of its own work, not its queries'.
    half_bytes: PositiveInt = 2_000_000_000  # Of memory that a half may take, on Linux.

    def admit(self, work: Work) -> None:
        """Refuse a query that is too much work."""
        for name, need in asdict(work).items():
            if need > (limit := getattr(self, name)):
                raise InputError(
                    f"This query takes {need:,} {name}, and the site allows {limit:,}. Split it, "
                    f"or ask the custodian to raise the limit `{name}`."
                )


@dataclass
class RateLimit:
    """A leaky bucket, held as the time at which it will be empty."""

    rate: float
    burst_seconds: float = BURST_SECONDS
    _empty_at: float = field(default=float("-inf"), init=False)

    def wait(self) -> float:
        """Seconds until another request is allowed. 0 means now."""
        return max(0.0, self._empty_at - time.monotonic() - self.burst_seconds)

    def count(self, amount: float) -> None:
        self._empty_at = max(self._empty_at, time.monotonic()) + amount / self.rate
