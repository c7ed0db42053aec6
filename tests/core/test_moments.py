from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from privdl import Schema
from privdl.core import moments
from privdl.core.rows import Rows
from privdl.core.sums import exact_total, lattice_total, row_vectors
from privdl.queries import Column, Moments

NAMES = "xyzab"
SCHEMA = Schema.of({name: {"range": [-1e100, 1e100]} for name in NAMES})


def case(seed, hostile):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(5, 40))
    if hostile:
        values *= 10.0 ** rng.choice([-320, -8, 0, 0, 0, 2, 100], values.shape)
        values[rng.random(values.shape) < 0.05] = np.nan
    basis = rng.normal(size=(3, 3)) * (10.0 ** rng.integers(-12, 12) if hostile else 1)
    query = Moments(
        tuple(map(Column, "xyz")),
        tuple(map(tuple, basis.tolist())),
        Column("a"),
        Column("b"),
        10.0 ** rng.uniform(-3, 3) if hostile else 500.0,
    )
    return query, values


def rows(values):
    return Rows(SCHEMA, dict(zip(NAMES, values, strict=True)), values.shape[1])


@pytest.mark.parametrize("norm", [1, 2])
def test_each_row_adds_its_own_integers_within_the_bound(norm):
    longest = 0
    for seed in range(12):
        query, values = case(seed, hostile=True)
        lattice = query.lattice(SCHEMA, norm)
        alone = np.array([lattice_total(query, rows(values[:, [i]]), lattice) for i in range(40)])
        assert (alone == np.rint(alone)).all()
        assert (alone.sum(axis=0) == lattice_total(query, rows(values), lattice)).all()
        assert np.allclose(row_vectors(query, rows(values), norm), alone * lattice.unit)
        most = max(sum(abs(int(x)) ** norm for x in line) for line in alone)
        longest = max(longest, Fraction(most, lattice.add_remove**norm))
    assert 0.999 < longest <= 1


@pytest.mark.parametrize("norm", [1, 2])
def test_unclipped_totals_are_the_score_and_the_information(norm):
    query, values = case(0, hostile=False)
    u, lattice = np.array(query.basis) @ values[:3], query.lattice(SCHEMA, norm)
    on_lattice = lattice_total(query, rows(values), lattice) * lattice.unit
    for total, error in ((exact_total(query, rows(values), norm), 1e-9), (on_lattice, 0.1)):
        first, second = query.split(total, norm)
        assert first == pytest.approx(u @ values[3], abs=error)
        assert second == pytest.approx((u * values[4].clip(min=0)) @ u.T, abs=error)


def test_a_basis_of_very_unequal_entries_still_gives_exact_products(monkeypatch):
    """Beyond 2^52 they would round, in a way that may depend on a row's place in its block."""
    query, values = case(0, hostile=False)
    query = replace(query, basis=tuple(map(tuple, (np.eye(3) + 1e-9).tolist())))
    products = []
    monkeypatch.setattr(moments, "_factors", lambda q, r, u, *_: products.append(u) or (0.0, None))
    lattice_total(query, rows(values * 1e6), query.lattice(SCHEMA, 2))
    assert 0 < np.abs(products).max() <= 2**52


def test_the_second_moment_gets_only_the_norm_that_the_first_leaves():
    query = Moments((Column("x"),), ((1.0,),), Column("a"), Column("b"), 5.0)
    for a, expected in ((3, [3, 4]), (-9, [-5, 0])):
        one = rows(np.array([[1.0], [0], [0], [a], [100]]))
        lattice = query.lattice(SCHEMA, 2)
        total = lattice_total(query, one, lattice) * lattice.unit
        assert total == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize(("a", "c"), [(1e9, 0.0), (0.0, 1e3)])
def test_the_integer_check_drops_rows_that_were_not_shrunk(monkeypatch, norm, a, c):
    query, values = case(0, hostile=False)
    monkeypatch.setattr(moments, "_factors", lambda *_: (a, c))
    assert not lattice_total(query, rows(values), query.lattice(SCHEMA, norm)).any()
