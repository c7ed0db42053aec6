from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from privdl import Budget, ExactSite, InputError, Model, SimulatedSite, Site
from privdl.protocols.regression import CSL, GLM, SAVGM, Average, FedAvg, ReBoot
from privdl.protocols.regression.local import LOCAL_FIT, LocalFits

BETA = np.array([0.6, -0.6, 0.3])
LAW = {f"x{i}": {"normal": (0, 1)} for i in range(3)}


def dealt(rows, schema, sites):
    return [ExactSite(rows[i::sites], schema) for i in range(sites)]


def test_average_weights_each_sites_maximum_likelihood_fit_by_its_rows(simulate, column):
    rows, schema = simulate("logistic", 900, BETA)
    parts = rows[:300], rows[300:]
    fits = [sm.Logit(p.y, sm.add_constant(p.drop(columns="y"))).fit(disp=0).params for p in parts]
    model = Average().fit([ExactSite(p, schema) for p in (*parts, rows[:0])], 1)
    assert column(model) == pytest.approx((fits[0] + 2 * fits[1]) / 3, abs=1e-3)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_reboot_removes_most_of_the_bias_of_averaging_small_sites(family, simulate, column):
    rows, schema = simulate(family, 4000, BETA / 2, -0.5)
    sites, full = dealt(rows, schema, 80), GLM(family=family).fit(ExactSite(rows, schema), 1)
    average, reboot, csl = (
        np.linalg.norm(column(protocol(family=family, law=LAW).fit(sites, 1)) - column(full))
        for protocol in (Average, ReBoot, CSL)
    )
    assert reboot < average / 3 and csl < average * 0.75


def test_savgm_removes_bias(simulate, column):
    rows, schema = simulate("poisson", 9000, BETA, -1)
    sites, full = dealt(rows, schema, 120), GLM(family="poisson").fit(ExactSite(rows, schema), 1)
    average, savgm = (
        column(protocol(family="poisson", law=LAW).fit(sites, 1))[0] - column(full)[0]
        for protocol in (Average, SAVGM)
    )
    assert abs(savgm) < -0.6 * average


@pytest.mark.parametrize("family", ["linear", "logistic", "poisson", "phase"])
def test_sampled_labels_agree_with_soft_ones(family, simulate, column):
    sites = dealt(*simulate(family, 600, BETA), 6)
    soft, sampled = (
        column(ReBoot(family=family, labels=labels, law=LAW).fit(sites, 1))
        for labels in ("soft", "sampled")
    )
    assert sampled == pytest.approx(soft, abs=0.015)


def test_phase_retrieval_aligns_the_sites_signs(simulate, column):
    rows, schema = simulate("phase", 6000, 2 * BETA)
    noisy = [SimulatedSite(rows[i::2], schema, Budget(8), seed=i) for i in range(2)]
    for sites, tolerance in ((dealt(rows[:1200], schema, 20), 0.05), (noisy, 0.2)):
        found = column(ReBoot(family="phase", law=LAW).fit(sites, 8))
        assert found * np.sign(found[0]) == pytest.approx(2 * BETA, abs=tolerance)


def test_a_known_law_or_a_public_table_takes_one_round(simulate, column, tmp_path):
    rows, schema = simulate("logistic", 6000, BETA)
    public = simulate("logistic", 500, BETA, seed=1)[0].drop(columns="y")
    for source in ({"law": LAW}, {"public": public}, {}):
        sites = [SimulatedSite(rows[i::3], schema, Budget(3), seed=i) for i in range(3)]
        model = ReBoot(**source).fit(sites, 3)
        assert column(model)[1:] == pytest.approx(BETA, abs=0.15)
        assert (model.rounds == 1) == bool(source)
        model.save(tmp_path / "model.json")
        assert "public" not in Model.read(tmp_path / "model.json").settings


def test_private_reboot_beats_averaging_on_small_sites_with_little_noise(simulate, column):
    rows, schema = simulate("logistic", 1600, BETA * 1.5)
    full, errors = column(GLM().fit(ExactSite(rows, schema), 1)), []
    for protocol in (Average, ReBoot):
        sites = [SimulatedSite(rows[i::40], schema, Budget(200), seed=i) for i in range(40)]
        errors.append(np.linalg.norm(column(protocol(law=LAW).fit(sites, 200)) - full))
    assert errors[1] < errors[0] * 0.7


@pytest.mark.parametrize("protocol", [Average, ReBoot])
def test_many_small_noisy_fits_come_nearer_than_a_constant(protocol, simulate, column):
    beta = np.resize(BETA, 12) / 2
    rows, schema = simulate("logistic", 6000, beta, -1.5, correlation=0.3)
    sites = [SimulatedSite(rows[i::100], schema, Budget(1, 1e-6), seed=i) for i in range(100)]
    found = column(protocol().fit(sites, 1, 1e-6))[1:]
    assert np.linalg.norm(found - beta) < np.linalg.norm(beta)


def test_one_noisy_fit_that_lands_far_out_does_not_carry_a_poisson_refit(simulate):
    rows, schema = simulate("poisson", 4000, BETA / 2)
    reboot = ReBoot(family="poisson", law=LAW)
    with reboot.order(dealt(rows, schema, 20), 1).reserve() as plan:
        fits = LocalFits.ask(plan, reboot.task(plan), 1)
    fits.betas[0] += 2
    noisy, rms = replace(fits, noises=np.full(20, 0.01)), fits.problem.design.rms
    assert rms(reboot.combine(noisy) - fits.average) < 0.1
    assert rms(reboot.combine(fits) - fits.average) > 1  # As the paper has it, without noise.


@pytest.mark.parametrize("protocol", [FedAvg, ReBoot])
def test_more_rounds_of_one_local_step_come_closer(protocol, simulate, column):
    rows, schema = simulate("logistic", 1500, BETA * 2, correlation=0.5)
    sites, full = dealt(rows, schema, 3), column(GLM().fit(ExactSite(rows, schema), 1))
    few, many = (protocol(law=LAW, rounds=r, local_steps=1).fit(sites, 1) for r in (2, 12))
    assert (few.rounds, many.rounds) == (2, 12)
    assert np.linalg.norm(column(many) - full) < np.linalg.norm(column(few) - full) / 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"law": {"x0": {"normal": (0, 1)}}}, "each feature"),
        ({"law": LAW | {"x0": {"shares": [1]}}}, "holds numbers"),
        ({"law": "{"}, "law"),
        ({"law": LAW, "public": {"x0": [0]}}, "not both"),
        ({"public": {"x0": [0]}}, "x1"),
        ({"public": "rows.csv"}, "DataFrame"),
        ({"family": "phase"}, "needs numbers"),
        ({"rounds": 0}, "rounds"),
    ],
)
def test_bad_settings_are_refused_free(settings, message, simulate):
    site = Site(*simulate("logistic", 10, BETA), Budget(1))
    with pytest.raises(InputError, match=message):
        ReBoot(**settings).fit(site, 1)
    assert site.ledger.spent() == (0, 0)


def test_a_site_half_refuses_a_task_that_does_not_fit_its_schema(simulate):
    task = {"family": "linear", "intercept": True, "full_rank": True, "peers": 1}
    site = ExactSite(*simulate("linear", 10, BETA))
    with ReBoot().order(site, 1).reserve() as plan, pytest.raises(InputError, match="x0"):
        plan.run(LOCAL_FIT, task | {"survey": {"columns": {}}}, 1)


def test_a_site_half_follows_the_centres_tuning_within_limits(simulate, column, monkeypatch):
    site = SimulatedSite(*simulate("logistic", 2000, BETA), Budget(3), seed=0)
    assert column(Average(law=LAW).fit(site, 1))[1] > 0.3
    monkeypatch.setattr(Average, "tuning", replace(Average.tuning, prior=(1e-6, 1e-6)))
    assert abs(column(Average(law=LAW).fit(site, 1))[1]) < 0.01
    monkeypatch.setattr(Average, "tuning", replace(Average.tuning, most_steps=10**9))
    with pytest.raises(InputError, match="most_steps"):
        Average(law=LAW).fit(site, 1)
