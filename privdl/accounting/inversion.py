"""Delta from the moment generating function M of a loss L, with every error bounded.

delta(x) = E[max(0, 1 − exp(x − L))], and delta(x)·exp(cx) has the Fourier transform
M(s) / (s(s + 1)) at s = c + it. By Poisson summation, sampling t at multiples of 2π/T gives

    (1/T)·Σ_k M(s_k)·exp(−s_k·x) / (s_k(s_k + 1))  =  Σ_j delta(x + jT)·exp(cjT).

The term j = 0 is what is wanted and the other terms, the aliases, are not negative. So the sum is
an upper bound whatever c and T are, and a lower one once bounds on the aliases are taken off.
Both are widened by bounds on the frequencies left out and on rounding.
"""

import math

import numpy as np

from privdl.accounting.losses import ROUNDING, ULP, Array, Loss, waves

MAX_FREQUENCIES = 1 << 18
MAX_WORK = 4e6  # Frequencies times the cost of one.


def log_peak(tilts: Array) -> Array:
    """The log of the most that (1 − exp(−y))·exp(−cy) reaches, rounded up.

    So log delta(x) ≤ log M(c) − cx + log_peak(c): the Chernoff bound.
    """
    return (ROUNDING - 1) * (tilts * np.log1p(1 / tilts) + np.log1p(tilts))


class Spectrum:
    """Bounds on delta at every x, aimed to be within exp(`log_error`) of it near `x`.

    `moments` bounds log M on the rising `tilts`, among which the cheapest is chosen.
    """

    def __init__(
        self, loss: Loss, tilts: Array, moments: Array, x: float, log_error: float, effort: int = 0
    ) -> None:
        heights = moments - tilts * x - log_error
        chernoff = moments + log_peak(tilts)
        # The period at which the aliases on either side are a tenth of the error.
        steeper = tilts - tilts[:, None]
        needed = np.maximum(chernoff - tilts * x - log_error + 3, 3)
        above = np.where(steeper > 0, needed / np.maximum(steeper, 1e-200), np.inf).min(axis=1)
        above = np.minimum(above, max(loss.top - x, 0) + 0.1 * abs(x))
        periods = np.maximum(above, max(3 - log_error, 3) / tilts)
        best = int((np.log(periods) + heights).argmin())

        self.tilt, self.period = float(tilts[best]), float(periods[best])
        self.step = 2 * math.pi / self.period
        self._top = loss.top + loss.error(0)
        self._steeper = list(zip(tilts.tolist(), chernoff.tolist(), strict=True))[best + 1 :]
        allowed = 0.8 * math.exp(-min(max(float(heights[best]), -50), 50))
        count, dropped, self.capped = self._cut(loss, allowed, effort)

        s = self.tilt + 1j * self.step * np.arange(count)
        logs, weights = loss.line(s), 2 / self.period / (s * (s + 1))
        weights[0] /= 2  # Each other frequency stands for its negative too.
        self._log_scale = float(logs[0].real)
        logs.real = np.minimum(logs.real - self._log_scale, 0)  # |M(s)| ≤ M(c).
        self._terms, self._turns = np.exp(logs) * weights, -1j * s.imag

        sizes, weights = np.abs(s), np.abs(weights)
        errors = 2 * loss.error(sizes) + ULP * (count + 2048)
        # expm1(e) ≤ 2e up to e = 1. Past that, the sum says nothing.
        self._error = 2 * float(weights @ errors) + dropped * (1 + 2 * float(errors[0]))
        if errors[-1] > 1:
            self._error = math.inf
        self._error_per_x = ROUNDING * float(weights @ sizes)

    def bounds(self, x: float) -> tuple[float, float]:
        """A lower and an upper bound on delta(x)."""
        exponent = self._log_scale - self.tilt * x
        if exponent > 600 or self._error == math.inf:
            return 0.0, 1.0
        scale, error = math.exp(max(exponent, -700)), self._error + self._error_per_x * x
        total = float((self._terms @ np.exp(self._turns * x)).real)
        low = scale * (total - error) - self._aliases(x) if exponent > -700 else 0.0
        return max(low, 0.0), min(scale * (total + error), 1.0)

    def upper_curve(self, xs: Array) -> Array:
        """The upper bound at many x at once."""
        coarse, fine = waves(-self.step * xs, len(self._terms))
        table = np.pad(self._terms, (0, len(coarse) * len(fine) - len(self._terms)))
        totals = (coarse * (table.reshape(len(coarse), -1) @ fine)).sum(axis=0).real
        exponents = self._log_scale - self.tilt * xs
        scales = np.exp(np.clip(exponents, -700, 600))
        bounds = scales * (totals + self._error + self._error_per_x * xs)
        return np.where(exponents > 600, 1, np.minimum(bounds, 1))

    def _aliases(self, x: float) -> float:
        """To the left delta is at most 1. To the right it is under a steeper Chernoff bound."""
        tilt, period = self.tilt, self.period
        right = 0.0
        if x + period < self._top:
            right = min(
                (
                    _series(chernoff - steeper * x, (steeper - tilt) * period)
                    for steeper, chernoff in self._steeper
                ),
                default=math.inf,
            )
        # Doubled for rounding, and for masses that were rounded up to a total just over 1.
        return 2 * (_series(0, tilt * period) + right)

    def _cut(self, loss: Loss, allowed: float, effort: int) -> tuple[int, float, bool]:
        """How many frequencies to keep, a bound on the rest, and whether work was the limit.

        In units of M(c)·exp(−cx), frequency k adds at most (2/T)·exp(−decay) / (k·step)², and
        1/k² sums to less than 1/(a − ½) − 1/(b − ½) over a ≤ k < b.
        """
        unit = 2 / (self.period * self.step**2)
        most = int(min(MAX_FREQUENCIES, max(MAX_WORK / loss.cost, 64)))
        enough = min(max(3 * unit / allowed, 16), 1e15)
        stretches = 32 << min(effort, 2)
        starts = np.ceil(4 * (enough / 4) ** (np.arange(stretches + 1) / stretches))
        ends = np.append(starts[1:], 1e30)
        decay = loss.decay(self.tilt, starts * self.step, ends * self.step)
        each = unit * np.exp(-decay) * (1 / (starts - 0.5) - 1 / (ends - 0.5))
        dropped = each[::-1].cumsum()[::-1] * (1 + 1e-9)
        wanted = min(int((dropped > allowed).sum()), stretches)
        cut = min(wanted, int(starts.searchsorted(most, "right")) - 1)
        return int(starts[cut]), float(dropped[cut]), cut < wanted


def _series(log_first: float, rate: float) -> float:
    """exp(log_first)·Σ exp(−j·rate) over j ≥ 1."""
    return math.exp(min(log_first - rate, 600)) / -math.expm1(-rate)
