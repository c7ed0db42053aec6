"""FedAvg and FedReBoot. All but the first test need the extra `torch`."""

import sys

import numpy as np
import pytest

from privdl.baselines import Training, fed_avg, fed_reboot
from privdl.errors import InputError


def test_without_pytorch_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"\[torch\]"):
        fed_avg(None, [blobs(9, 0)], np.random.default_rng(0))


@pytest.fixture
def nn():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch.nn


def blobs(rows, seed):
    y = np.arange(rows) % 3
    return 3 * np.eye(3)[y] + np.random.default_rng(seed).normal(0, 0.7, (rows, 3)), y


def test_both_learn_at_the_same_cost_and_leave_the_start_alone(nn):
    start = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
    before = start[0].weight.clone()
    parts, (x, y) = [blobs(51, 0), blobs(0, 1), blobs(120, 2)], blobs(600, 3)
    averaged = list(fed_avg(start, parts, np.random.default_rng(0), rounds=3))
    rebooted = list(fed_reboot(start, parts, blobs(300, 4)[0], np.random.default_rng(0), rounds=3))
    assert [fit.meter for fit in averaged] == [fit.meter for fit in rebooted]
    assert [fit.meter.rounds for fit in averaged] == [1, 2, 3]
    numbers = sum(tensor.numel() for tensor in start.state_dict().values())
    # Two sites have rows. Each gets and returns float32 weights, as base64.
    assert averaged[-1].meter.bits == pytest.approx(3 * 2 * 2 * numbers * 32 * 4 / 3, rel=0.03)
    assert min(np.mean(fits[-1].predict(x) == y) for fits in (averaged, rebooted)) > 0.97
    assert start[0].weight.equal(before)


def test_reboot_mixes_the_sites_chances_where_averaging_mixes_their_logits(nn):
    x = np.ones((400, 1))
    parts = [(x[:300], np.ones(300)), (x[:100], np.zeros(100))]
    start, training = nn.Linear(1, 2), Training(local_epochs=30, refit_epochs=30)
    (averaged,) = fed_avg(start, parts, np.random.default_rng(0), training=training)
    (rebooted,) = fed_reboot(start, parts, x, np.random.default_rng(0), training=training)
    assert rebooted.predict_proba(x[:1])[0, 1] == pytest.approx(0.75, abs=0.01)
    assert averaged.predict_proba(x[:1])[0, 1] > 0.9


def test_bad_input_is_refused_before_the_first_round(nn):
    (x, y), rng = blobs(9, 0), np.random.default_rng(0)
    for network, parts, unlabelled, cause in [
        ("network", [(x, y)], x, "torch.nn.Module"),
        (nn.Linear(3, 3), ["site"], x, "takes no site"),
        (nn.Linear(3, 2), [(x, y)], x, "0 to 1"),
        (nn.Linear(4, 3), [(x, y)], x, "into logits"),
        (nn.Linear(3, 3), [(x * np.nan, y)], x, "missing"),
        (nn.Linear(3, 3), [(x, y)], x[:, :2], "each of shape"),
        (nn.Linear(3, 3), [(x, y)], x * np.nan, "unlabelled holds"),
    ]:
        with pytest.raises(InputError, match=cause):
            fed_reboot(network, parts, unlabelled, rng)
    with pytest.raises(InputError, match="local_epochs"):
        Training(local_epochs=0)
