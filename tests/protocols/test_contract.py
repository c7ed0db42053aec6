"""What every protocol must do on every oracle."""

import numpy as np
import pytest

from privdl import (
    Budget,
    ExactSite,
    ExampleLevel,
    InputError,
    Model,
    Population,
    Schema,
    SimulatedSite,
    Site,
)
from privdl.protocols.registry import protocol_named, protocols

REPLACE = ExampleLevel(neighbours="replace-one")
PERSON = ExampleLevel(person="id", max_rows=2)
ORACLES = {
    "exact": lambda rows, schema: ExactSite(rows, schema),
    "example": lambda rows, schema: Site(rows, schema, Budget(10, 1e-6)),
    "simulated": lambda rows, schema: SimulatedSite(rows, schema, Budget(10, 1e-6), seed=0),
    "replace-one": lambda rows, schema: Site(rows, schema, Budget(10, 1e-6), privacy=REPLACE),
    "person": lambda rows, schema: Site(
        rows.assign(id=rows.index // 3), schema, Budget(10, 1e-6), privacy=PERSON
    ),
}


@pytest.fixture(params=protocols())
def protocol(request, schema):
    protocol = protocol_named(request.param)
    try:
        protocol.check(schema)
    except InputError as refusal:
        pytest.skip(str(refusal))
    return protocol


@pytest.mark.parametrize(
    ("oracle", "delta"), [*((name, 1e-6) for name in ORACLES), ("exact", 0), ("example", 0)]
)
def test_a_model_records_its_guarantee_and_predicts_from_its_file(
    protocol, oracle, delta, frame, schema, tmp_path
):
    parts = frame[:1000], frame[:0], frame[frame.ill == "no"][:100]
    model = protocol.fit([ORACLES[oracle](rows, schema) for rows in parts], 2, delta)
    assert (model.guarantee.epsilon, model.guarantee.private) == (
        2,
        oracle not in ("exact", "simulated"),
    )
    assert model.guarantee.delta <= delta and model.rounds > 0 and model.bits > 0
    model.save(tmp_path / "model.json")
    chances = Model.read(tmp_path / "model.json").predict_proba(frame.drop(columns="ill"))
    assert np.array_equal(chances, model.predict_proba(frame))
    assert np.allclose(chances.sum(axis=1), 1) and chances.min() >= 0


@pytest.mark.filterwarnings("ignore:This buys")
@pytest.mark.parametrize("epsilon", [4, 1000])
@pytest.mark.parametrize("privacy", ["local", "distributional"])
def test_other_notions_give_a_model_or_refuse_before_any_charge(
    protocol, privacy, epsilon, frame, schema
):
    budget = Budget(epsilon, 1e-3)
    if privacy == "local":
        site = Population(frame, schema, budget)
    else:
        site = Site(frame, schema, budget, privacy=privacy)
    try:
        model = protocol.fit(site, epsilon, 1e-3)
    except InputError as refusal:
        assert "only noise" in str(refusal) and (privacy, epsilon) == ("distributional", 4)
        assert len(site.ledger.records()) == 2
    else:
        assert privacy in str(model) and np.isfinite(model.predict_proba(frame)).all()
        assert privacy != "local" or 0 < site.spending().max() <= epsilon * (1 + 1e-12)


def test_no_rows_and_little_budget_still_give_a_model(protocol, frame, schema):
    for site in (ExactSite(frame[:0], schema), SimulatedSite(frame[:3], schema, Budget(1), seed=1)):
        assert np.isfinite(protocol.fit(site, 0.01).predict_proba(frame[:5])).all()


def test_a_fit_is_charged_once_and_replayed_free(protocol, frame, schema):
    sites = [Site(frame[i::4], schema, Budget(1)) for i in range(2)]
    model = protocol.fit(sites, 1)
    again = protocol.fit(sites, 1, resume=model.guarantee.plan)
    assert again.hypothesis == model.hypothesis
    assert [site.ledger.spent() for site in sites] == [(1, 0)] * 2


def test_a_schema_without_a_target_is_refused_before_any_charge(protocol, frame, schema):
    site = Site(frame, Schema(columns=schema.columns), Budget(1))
    with pytest.raises(InputError, match="target"):
        protocol.fit(site, 1)
    assert len(site.ledger.records()) == 2
