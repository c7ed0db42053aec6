import numpy as np

from privdl import ExactSite
from privdl.protocols.rules.checking import Pruning, checked_list
from privdl.protocols.rules.conditions import Axis
from privdl.queries.plan import PlanRequest


def test_idle_and_redundant_rules_go_and_the_last_used_rule_becomes_the_default(frame, schema):
    rows = frame.dropna(subset="age")
    rows = rows.assign(ill=np.where(rows.age >= 60, "yes", "no"))
    age = Axis.of(schema, "age", [60, 70])
    masks = [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]]
    with PlanRequest.of(ExactSite(rows, schema), 1).reserve() as plan:
        found = checked_list(plan, [age.among(mask) for mask in masks], [0.5] * 5, Pruning())
    assert found.text == "if age < 60 then ill is no (100%)\nelse ill is yes (100%)"
