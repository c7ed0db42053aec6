"""Which randomiser a query gets under local privacy, and the noise that is announced for it."""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from privdl import Budget, InputError, Local, Schema
from privdl import queries as q
from privdl.core import local
from privdl.core.budget import Charge
from privdl.core.local import Ball, CellLabels, Corners, Entities, LocalStep, encodings
from privdl.core.rows import PERSON, Padding
from privdl.core.table import PrivateTable
from privdl_mechanisms.entropy import Entropy
from privdl_mechanisms.local import (
    LocalLaplace,
    LocalRound,
    OneBit,
    Piecewise,
    RandomizedResponse,
    UnaryEncoding,
)

SCHEMA = Schema.of({"x": {"range": [-4, 2]}, "y": {"range": [0, 3]}, "c": {"categories": [1, 2]}})
X, Y, C = q.Column("x"), q.Column("y"), q.Categories("c")
COLUMNS = {
    "x": np.array([-4.0, 2, 1, 1]),
    "y": np.array([3.0, 0, 0, 3]),
    "c": np.uint8([0, 1, 1, 2]),
}
TABLE = PrivateTable(SCHEMA, COLUMNS)
PEOPLE = PrivateTable(SCHEMA, COLUMNS | {PERSON: np.uint64([5, 7, 7, 7])})


def options(query, norm):
    return list(encodings(query, SCHEMA, norm, 1))


def truthful(size):
    return SimpleNamespace(size=size, total=lambda labels, _: np.bincount(labels, None, size))


def seeded():
    return Entropy(np.random.default_rng(0).bytes)


def test_padding_moves_no_row_into_another_entitys_mean():
    entities = Entities(TABLE.padded(Padding(10)), np.arange(4), np.array([1, 0, 3]), False)
    assert entities.means(q.Sum((X, Y)), 1).tolist() == [[-4, 3], [0, 0], [4 / 3, 1]]


def test_each_encoding_has_the_ball_that_holds_the_query():
    one, two, plain = q.Sum((X,)), q.Sum((X, Y)), q.Sum((Y, Y))
    assert options(one, 1) == [
        Ball(one, 1, -1, 3, each) for each in (LocalLaplace(1), OneBit(1, 1), Piecewise(1))
    ]
    assert options(two, 2) == [
        Ball(two, 2, 0, 7, LocalLaplace(1)),
        Ball(two, 2, 0, 5, OneBit(1, 2)),
    ]
    assert options(two, 1)[2] == Corners(two, 7, True, RandomizedResponse(1, 5))
    assert options(plain, 1)[2] == Corners(plain, 6, False, RandomizedResponse(1, 3))
    clipped = q.Sum((X, Y), bound=2)
    assert [options(clipped, norm)[0].radius for norm in (1, 2)] == [2, 2 * math.sqrt(2)]
    laplace, labels = options(q.Counts((C, C)), 2)
    assert (laplace.norm, laplace.centre, laplace.radius) == (1, 0, 2)
    assert labels.randomisers == (RandomizedResponse(1, 4),) * 2
    with pytest.raises(InputError, match="does not bound"):
        options(q.Sum((q.Apply("reciprocal", X),)), 1)


@pytest.mark.parametrize(("epsilon", "most"), [(1e-3, 5), (1, 10), (2, 24), (800, 3 * math.e**30)])
def test_many_labels_get_unary_encoding(epsilon, most):
    sizes = (most, most + 1) if epsilon < 30 else (most * 0.99, most * 1.01)
    kinds = [type(local._for_labels(epsilon, size)) for size in sizes]
    assert kinds == [RandomizedResponse, UnaryEncoding]


@pytest.mark.parametrize("peak", [0, 0.25, 0.5, 0.75, 1])
def test_the_most_variance_is_sought_over_all_frequencies(peak):
    randomiser = SimpleNamespace(size=4, variance=lambda f: 7 - 99 * abs(f - peak))
    assert CellLabels(None, (randomiser,) * 3).variance(typical=False) == 21 + 2 * peak**2
    assert [Corners(None, 3, signed, randomiser).variance(False) for signed in (0, 1)] == [63, 126]


def test_the_typical_variance_is_the_mean_over_the_cells():
    randomisers = [SimpleNamespace(size=size, variance=lambda f: 8 * f) for size in (2, 4)]
    assert CellLabels(None, randomisers).variance(typical=True) == (2 * 8.25 + 4 * 4.0625) / 6
    assert Ball(None, 1, 0, 3, SimpleNamespace(variance=5)).variance(typical=True) == 45


@pytest.mark.parametrize(
    ("asked", "width", "variance"),
    [
        (None, 1, 100 * 7),
        (20, 1, 100**2 * (5 + 9 / 4 * 0.8) / 20),
        (20, 9, 100**2 * (5 + 0.8) / 20),
        (0, 9, 100**2 * 6 / 0.01),
    ],
)
def test_announced_noise_includes_the_sampling_of_entities(asked, width, variance):
    encoding = SimpleNamespace(variance=lambda typical: 5 if typical else 7)
    step = LocalStep(encoding, LocalRound(1.0, asked), 100, width, 3.0)
    assert step.noise.variance == pytest.approx(variance)


def test_without_randomising_each_encoding_gives_the_total():
    each_row = Entities(TABLE, np.arange(4), np.ones(4, int), True)
    inputs = []
    exact = SimpleNamespace(total=lambda vectors, _: inputs.append(vectors) or vectors.sum(axis=0))
    assert Ball(q.Sum((X,)), 1, -1, 3, exact).total(each_row, None) == pytest.approx([0], abs=1e-9)
    assert 1 - 1e-9 < np.abs(inputs[0]).max() < 1
    labels = CellLabels(q.Counts((C,), where=X), (truthful(4),))
    assert labels.total(each_row, seeded()).tolist() == [0, 2, 1]
    query = q.Sum((Y,), (q.OneHot(C),))
    assert Corners(query, 3, False, truthful(4)).total(each_row, seeded()).tolist() == [3, 0, 3]
    query = q.Sum((q.Add((Y, Y, q.Constant(-3))),), (q.OneHot(C),))
    assert Corners(query, 3, True, truthful(7)).total(each_row, seeded()).tolist() == [3, -6, 3]


def test_an_entity_gives_the_mean_of_its_own_rows_or_one_of_them():
    people = Entities(PEOPLE, *PEOPLE.rows_of(np.arange(2), 2), False)
    assert PEOPLE.people == 2 and people.sizes.tolist() == [1, 3]
    assert people.means(q.Sum((X, Y)), 1).tolist() == [[-4, 3], [4 / 3, 1]]
    labels, entropy = CellLabels(q.Counts((C,)), (truthful(4),)), seeded()
    assert {tuple(labels.total(people, entropy)) for _ in range(30)} == {(1, 1, 0), (1, 0, 1)}
    nobody = Entities(TABLE, np.arange(0), np.array([0]), False)
    assert labels.total(nobody, entropy).tolist() == [0, 0, 0]
    assert nobody.means(q.Sum((X,)), 1).tolist() == [[0]]


@pytest.mark.parametrize(("asked", "total"), [(None, 4), (3, 4), (1, 4), (0, 0)])
def test_a_sample_of_entities_is_scaled_up_to_all(asked, total):
    counting = SimpleNamespace(total=lambda entities, _: len(entities.sizes))
    step = LocalStep(counting, LocalRound(1.0, asked), 4, 1, 1.0)
    assert step.answer(TABLE, "p", 1, None).tolist() == [total]


@pytest.mark.parametrize(
    ("table", "population", "expected"), [(TABLE, 1, False), (TABLE, 2, True), (PEOPLE, 2, False)]
)
def test_rows_are_averaged_unless_each_is_an_entity(table, population, expected):
    telling = SimpleNamespace(total=lambda entities, _: entities.one_row_each)
    step = LocalStep(telling, LocalRound(1.0, None), population, 1, 1.0)
    assert step.answer(table, "p", 0, None).tolist() == [expected]


@pytest.mark.parametrize(("width", "size"), [(1, 2**15), (2**10, 2**10), (2**21, 1)])
def test_entities_are_taken_in_slices_of_bounded_memory(width, size):
    assert list(local._slices(size + 1, width)) == [slice(0, size), slice(size, 2 * size)]


@pytest.mark.parametrize(
    ("entities", "epsilon", "steps", "divided"),
    [(500, 8, 2, 500), (499, 8, 2, 0), (500, 8.01, 2, 0), (500, 8, 1, 0)],
)
def test_when_a_plan_divides_its_entities(entities, epsilon, steps, divided):
    notion = Local(entity="row", entities=entities)
    assert notion.terms(Budget(epsilon), "gaussian", steps) == ("laplace", divided)


def test_a_step_gets_its_share_of_the_entities_or_of_epsilon():
    notion = Local(entity="row", entities=10)
    divided = notion.step(SCHEMA, Charge("laplace", Fraction(2), entities=10), q.Counts((C,)), 0.25)
    shared = notion.step(SCHEMA, Charge("laplace", Fraction(2)), q.Sum((X,)), 0.25)
    assert (divided.mechanism.entities, divided.reach, divided.width) == (2, 1, 3)
    assert (shared.mechanism.entities, shared.reach, shared.width) == (None, 4, 1)
    assert [divided.mechanism.epsilon, shared.mechanism.epsilon] == pytest.approx([2, 0.5])
    with pytest.raises(InputError, match="only noise"):
        notion.noise(SCHEMA, Charge("laplace", Fraction(1)), q.Counts(), 0.9e-9)


def test_the_most_variance_is_that_of_the_noisiest_partition():
    randomisers = [SimpleNamespace(size=2, variance=lambda f, v=v: v) for v in (3, 5)]
    assert CellLabels(None, randomisers).variance(typical=False) == 2 * 5 + 1
