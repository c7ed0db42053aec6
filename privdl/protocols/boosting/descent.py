"""Steps from noisy gradients: quasi-Newton where they are clear, averaged where they are not."""

from dataclasses import dataclass, field

import numpy as np

from privdl.core.expressions import Floats
from privdl.protocols.boosting.tuning import Schedule


@dataclass
class Descent:
    """Climbs a likelihood, less a ridge.

    Correlated columns make a fixed step overshoot or crawl, so the Hessian is corrected (L-BFGS)
    by as much as each answer stands out of its noise.
    """

    hessian: Floats  # Its expected diagonal, with the ridge.
    ridge: Floats
    step: float
    schedule: Schedule
    position: Floats = field(init=False)
    average: Floats = field(init=False)
    _rounds: int = 0
    _pairs: list[tuple[Floats, Floats]] = field(default_factory=list)
    # The last move, the gradient before it, and the part of a Newton step that it was.
    _last: tuple[Floats, Floats, float] | None = None

    def __post_init__(self) -> None:
        self.position, self.average = np.zeros(len(self.ridge)), np.zeros(len(self.ridge))

    def restart(self) -> None:
        """Go on from the average, on a likelihood that has changed."""
        self.position, self._last = self.average.copy(), None

    def learn(self, move: Floats, change: Floats) -> None:
        """Take it that the gradient falls by `change` over `move`."""
        if move @ change > 1e-12:
            self._pairs.append((move, change))

    def advance(self, gradient: Floats, noise: Floats) -> None:
        """Move on from `position`, given the likelihood's gradient there and its noise variance."""
        gradient = gradient - self.ridge * self.position
        if self._last is not None:
            move, before, part = self._last
            surprise = (1 - part) * before - gradient
            self.learn(move, part * before + self._clarity(surprise, noise) * surprise)
        move = self._newton(gradient)
        part = 1 / max(float(np.linalg.norm(move)) / self.schedule.tuning.longest_step, 1)
        self._last = part * move, gradient, part
        self.position = self.position + part * move
        self._rounds += 1
        rate = self.schedule.recency / (self._rounds + self.schedule.recency - 1)
        self.average += rate * (self.position - self.average)

    def _clarity(self, gradient: Floats, noise: Floats) -> float:
        """The part of a gradient that is not noise."""
        expected = self.schedule.tuning.secant * float((noise / self.hessian).sum())
        seen = float((gradient**2 / self.hessian).sum())
        return 1 - expected / seen if seen > expected else 0.0

    def _newton(self, gradient: Floats) -> Floats:
        sizes = []
        for move, change in reversed(self._pairs):
            sizes.append(move @ gradient / (move @ change))
            gradient = gradient - sizes[-1] * change
        result = self.step * gradient / self.hessian
        for (move, change), size in zip(self._pairs, reversed(sizes), strict=True):
            result += (size - change @ result / (move @ change)) * move
        return result
