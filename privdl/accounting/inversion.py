"""Delta from the moment generating function M of a loss L, with every error bounded.

delta(x) = E[max(0, 1 − exp(x − L))], and delta(x)·exp(cx) has the Fourier transform
M(s) / (s(s + 1)) at s = c + it. Three steps make that a short sum with a known side:

1. Smooth. delta(x)·exp(−x) is convex. So with G normal of mean 0 and deviation w, and
   D_w(x) = E[delta(x + G)·exp(−G)], we have 2·D_w − D_2w ≤ delta ≤ D_w. Smoothing multiplies the
   transform by W(s) = exp(w²(s + 1)²/2), which dies out fast in t even where M does not.
2. Sample t at multiples of 2π/T. By Poisson summation,
   (1/T)·Σ_k W(s_k)·M(s_k)·exp(−s_k·x) / (s_k(s_k + 1)) = Σ_j D_w(x + jT)·exp(cjT).
   The terms j ≠ 0, the aliases, are not negative. Only the lower bound has to take them off.
3. Keep the first frequencies, and widen both sides by bounds on the rest and on rounding.

So c, T and w decide how tight the bounds are, and never whether they hold.
"""

import math

import numpy as np

from privdl.accounting.losses import ROUNDING, ULP, WAVE_ROUNDING, Array, LossDistribution, waves

MAX_FREQUENCIES = 1 << 17
MAX_WORK = 4e6  # Frequencies times the cost of one.
_STRETCHES = np.linspace(0, 1, 25)


def log_peak(tilts: Array) -> Array:
    """The log of the most that (1 − exp(−y))·exp(−cy) reaches, rounded up.

    So log delta(x) ≤ log M(c) − cx + log_peak(c): the Chernoff bound.
    """
    return (ROUNDING - 1) * (tilts * np.log1p(1 / tilts) + np.log1p(tilts))


class Spectrum:
    """Bounds on delta at every x. Near `x`, steps 2 and 3 aim to err by under exp(`log_error`).

    `moments` bounds log M on the rising `tilts`, among which one is chosen. `smoothing` is
    w·(c + 1). It costs about its square, as a part of delta, or at a kink about itself.
    """

    def __init__(
        self,
        loss: LossDistribution,
        tilts: Array,
        moments: Array,
        x: float,
        log_error: float,
        smoothing: float,
    ) -> None:
        chernoff = moments + log_peak(tilts)
        heights = np.clip(moments - tilts * x - log_error, -50, 600)
        periods = _periods(tilts, chernoff - tilts * x - log_error, log_error)
        periods += np.minimum(0.3 * periods, x)  # The answer may lie well below `x`.
        # Work grows with the period. A tall M(c)·exp(−cx) takes more frequencies and, once it
        # nears the error divided by the rounding, more digits than there are.
        drowned = np.maximum(heights + np.log((loss.least_error + ROUNDING) / (tilts + 1)) + 3, 0)
        best = int((np.log(periods) + heights / 8 + 2 * drowned).argmin())

        self.tilt, self._period = float(tilts[best]), float(periods[best])
        self._step, self._width = 2 * math.pi / self._period, smoothing / (self.tilt + 1)
        self._steeper = list(zip(tilts.tolist(), chernoff.tolist(), strict=True))[best + 1 :]
        count, dropped, self.capped = self._cut(loss, float(heights[best]) + 3)

        s = self.tilt + 1j * self._step * np.arange(count)
        (logs, errors), window = loss.line(s), np.exp((self._width * (s + 1)) ** 2 / 2)
        logs.real = np.minimum(logs.real, 0)  # |M(s)| ≤ M(c).
        # log M(c) is at most the first, and at least the first less the second.
        self._log_scale, self._scale_error = float(moments[best]), 2 * loss.error(self.tilt)
        weights = 2 / self._period * window / (s * (s + 1))
        weights[0] /= 2  # Each other frequency stands for its negative too.
        self._turns, self._terms = -1j * s.imag, np.exp(logs) * weights
        self._lower_terms = self._terms * (2 - window * window * window)

        weights = np.abs(weights)
        self._weight = float(weights.sum())
        # expm1(e) ≤ 2e up to e = 1. Past that, the sum says nothing.
        self._error = 2 * float(weights @ errors) + ROUNDING * self._weight + dropped
        if errors[-1] > 1:
            self._error = math.inf
        self._error_per_x = 4 * ULP * float(weights @ np.abs(s))
        self._wider = math.exp(1.5 * smoothing * smoothing)  # The most that |W|³ reaches.

    def upper(self, x: float) -> float:
        exponent = self._log_scale - self.tilt * x
        if exponent > 600:
            return 1.0
        total = float((self._terms * np.exp(self._turns * x)).sum().real)
        error = self._error + self._error_per_x * x
        return min(math.exp(max(exponent, -650)) * (total + error), 1.0)

    def lower(self, x: float) -> float:
        exponent = self._log_scale - self._scale_error - self.tilt * x
        if abs(exponent) > 600:
            return 0.0
        total = float((self._lower_terms * np.exp(self._turns * x)).sum().real)
        error = (2 + self._wider) * (self._error + self._error_per_x * x)
        return max(math.exp(exponent) * (total - error) - 2 * self._aliases(x), 0.0)

    def upper_curve(self, xs: Array) -> Array:
        """`upper` at many x at once."""
        coarse, fine = waves(-self._step * xs, len(self._terms))
        table = np.pad(self._terms, (0, len(coarse) * len(fine) - len(self._terms)))
        totals = ((1 + coarse) * (table.reshape(len(coarse), -1) @ (1 + fine))).sum(axis=0).real
        totals += WAVE_ROUNDING * self._weight
        exponents = self._log_scale - self.tilt * xs
        scales = np.exp(np.clip(exponents, -650, 600))
        bounds = scales * np.minimum(totals + self._error + self._error_per_x * xs, 1e30)
        return np.where(exponents > 600, 1, np.minimum(bounds, 1))

    def _aliases(self, x: float) -> float:
        """To the left delta is at most 1. To the right it is under a steeper Chernoff bound."""

        def series(tilt: float, log_bound: float) -> float:
            # Σ over j ≥ 1 of the aliases on one side, given delta(y) ≤ exp(log_bound − tilt·y).
            rate = abs(tilt - self.tilt) * self._period
            first = log_bound - tilt * x + (self._width * (tilt + 1)) ** 2 / 2 - rate
            return math.exp(min(first, 600)) / -math.expm1(-rate)

        right = min((series(*bound) for bound in self._steeper), default=math.inf)
        # Doubled for rounding, and for masses that were rounded up to a total just over 1.
        return 2 * (series(0, 0) + right)

    def _cut(self, loss: LossDistribution, height: float) -> tuple[int, float, bool]:
        """How many frequencies leave out exp(−height), a bound on those, and if work ran out.

        In units of M(c)·exp(−cx), frequency k adds at most (2/T)·|W|·exp(−decay) / (k·step)², and
        1/k² sums to less than 1/(a − ½) − 1/(b − ½) over a ≤ k < b.
        """
        step, width = self._step, self._width
        unit = 2 / (self._period * step**2) * math.exp((width * (self.tilt + 1)) ** 2 / 2)
        # The smoothing alone makes this many enough.
        reach = math.sqrt(2 * max(height + math.log(max(width, 1e-30)), 0) + 4)
        enough = min(max(reach / (width * step), 8), 1e15)
        starts = np.ceil(4 * (enough / 4) ** _STRETCHES)
        ends = np.concatenate([starts[1:], [1e30]])
        decay = (width * step * starts) ** 2 / 2 + loss.decay(self.tilt, starts * step, ends * step)
        each = unit * np.exp(-np.minimum(decay, 600)) * (1 / (starts - 0.5) - 1 / (ends - 0.5))
        dropped = each[::-1].cumsum()[::-1] * (1 + 1e-9)
        wanted = min(int((dropped > math.exp(-height)).sum()), len(starts) - 1)
        most = min(MAX_FREQUENCIES, max(MAX_WORK / loss.cost, 64))
        cut = min(wanted, int(starts.searchsorted(most, "right")) - 1)
        return int(starts[cut]), float(dropped[cut]), cut < wanted


def _periods(tilts: Array, excesses: Array, log_error: float) -> Array:
    """For each tilt, a period that puts the aliases well under the error.

    `excesses` is the log of each tilt's Chernoff bound over the error.
    """
    steeper = tilts - tilts[:, None]
    right = np.maximum(excesses + 4, 4) / np.maximum(steeper, 1e-100)
    return np.maximum(right.min(axis=1), max(4 - log_error, 4) / tilts)
