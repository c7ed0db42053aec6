"""How sharp `privdl.verify` is.

python benchmarks/trust.py bound | curve
"""

import sys
from fractions import Fraction

import numpy as np

from privdl.accounting import Pure
from privdl.verify import sample
from privdl_mechanisms import LaplaceMechanism

RNG = np.random.default_rng(0)


def laplace(noise: LaplaceMechanism, width: int = 1, real: bool = False):
    def draw(value: int, runs: int):
        values = np.full(runs * width, value)
        return (noise.add_noise(values) if real else noise.simulate(values, RNG)).reshape(runs, -1)

    return draw


def bound() -> None:
    """A true epsilon of 1, from 100,000 runs on each input, at 95% confidence."""
    for sensitivity in (1, 2**20):
        noise = LaplaceMechanism.calibrated(Fraction(1), sensitivity)
        for real, repeats in ((True, 10), (False, 400)):
            test = laplace(noise, real=real), 0, sensitivity
            found = np.array(
                [sample(*test, epsilon=1, runs=100_000, batch=True).epsilon for _ in range(repeats)]
            )
            print(
                f"sensitivity {sensitivity}, {'OpenDP' if real else 'seeded'}: median "
                f"{np.median(found):.3f}, least {found.min():.3f}; of {repeats}, "
                f"{(found >= 0.97).sum()} reach 0.97 and {(found > 1).sum()} exceed 1"
            )


def curve() -> None:
    """Twenty counts that claim epsilon 0.05 each, from 10,000 runs on each input."""
    for scale in (20, 10):
        counts = laplace(LaplaceMechanism(scale, 1), 20)
        for claim in ({"epsilon": 1}, {"releases": [Pure(0.05, count=20)]}):
            alarms = sum(sample(counts, 0, 1, batch=True, **claim).violated for _ in range(100))
            print(f"scale {scale}, testing {next(iter(claim))}: {alarms} violations in 100")


if __name__ == "__main__":
    {"bound": bound, "curve": curve}[sys.argv[1]]()
