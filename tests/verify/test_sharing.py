import numpy as np
import pytest

from privdl.verify import sharing
from privdl_mechanisms import LaplaceMechanism
from privdl_mechanisms.shares import GaussianShare, LaplaceShare


def violated(rng, runs):
    checks = sharing.sharing_checks(rng)
    return {name for name, run in checks if run(runs=runs, confidence=1 - 1e-7).violated}


def test_a_total_meets_its_epsilon_and_a_lone_share_its_fallback():
    """The secure samplers. False alarms: 4e-7."""
    assert violated(None, 3000) == set()


@pytest.mark.parametrize("bug", ["no noise of its own", "too small a share"])
def test_too_little_noise_is_found(monkeypatch, bug):
    if bug == "no noise of its own":
        monkeypatch.setattr(LaplaceShare, "own", LaplaceMechanism(1e-3, 1))
        expected = {"lone-share"}
    else:
        for kind in (LaplaceShare, GaussianShare):

            def smaller(self, values, rng, kind=kind, real=kind.simulate):
                return real(kind(self.full, 4 * self.parts), values, rng)

            monkeypatch.setattr(kind, "simulate", smaller)
        expected = {name for name, _ in sharing.sharing_checks(None)}
    assert violated(np.random.default_rng(0), 6000) == expected
