import pytest

from privdl.compare import compare
from privdl.errors import InputError
from privdl.protocols.registry import protocol_named


def test_sharing_keeps_accuracy_as_the_sites_grow(frame, schema):
    found = compare(
        frame[:3000],
        schema,
        frame[3000:],
        protocols=["conjunction"],
        epsilons=[0.3],
        sites=[30, 1],
        shared=True,
        runs=3,
    )
    scores = found.to_frame().query("metric == 'accuracy' and epsilon == 0.3")
    scores = scores.set_index(["protocol", "sites"])
    assert scores.index.tolist() == [
        ("conjunction", 1),
        ("conjunction", 30),
        ("conjunction-unshared", 30),
    ]
    pooled, shared, unshared = scores["mean"]
    assert shared > unshared + 0.03 and shared > pooled - 0.05
    assert scores.colluders.fillna(0).tolist() == [0, 14, 0]
    curves = found.plot("accuracy").axes[0].containers
    assert [curve[0].get_ydata().tolist() for curve in curves] == [
        [pooled, shared],
        [pooled, unshared],
    ]
    assert found.to_html().count("<svg") == 1 and "conjunction, shared noise" in repr(found)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"sites": 4, "shared": True, "protocols": ["reboot"]}, "reboot needs each site's own"),
        ({"sites": 4, "shared": True, "privacy": "local"}, "cannot be shared under local"),
        ({"sites": 4, "colluders": 1}, "only to shared noise"),
        ({"sites": 2, "shared": True}, "--colluders 0"),
        ({"shared": True}, "2 to 256 sites, not 1"),
        ({"sites": [4, 300], "shared": True}, "not 300"),
        ({"sites": []}, "whole number"),
        ({"sites": 2.5}, "whole number"),
    ],
)
def test_what_cannot_be_compared_is_refused(frame, schema, terms, cause):
    with pytest.raises(InputError, match=cause):
        compare(frame, schema, frame, epsilons=[1], **terms)


@pytest.mark.filterwarnings("ignore:This buys mostly noise")
@pytest.mark.parametrize("sites", [None, 50])
def test_local_entities_are_the_rows_unless_sites_are_given(frame, schema, sites):
    rows, protocols = frame[:600], ["conjunction", "sampled-boosting"]
    terms = {"privacy": "local", "sites": sites, "runs": 1}
    found = compare(rows, schema, rows, protocols=protocols, epsilons=[8], **terms)
    assert found.site_counts == [sites or 600]
    auc = {result.protocol: result.mean for result in found.results if result.metric == "auc"}
    assert auc["sampled-boosting"] > auc["constant"] + 0.1


@pytest.mark.parametrize(
    ("name", "formula"),
    [("glm", "sex ~ age"), ("glm", "age ~ ill"), ("cox", "Surv(age, ill) ~ sex")],
)
def test_a_model_of_another_outcome_is_not_scored(frame, schema, name, formula):
    learner = protocol_named(name, {"formula": formula})
    with pytest.raises(InputError, match="scored on the schema's target"):
        compare(frame, schema, frame, protocols=[learner], epsilons=[1])
