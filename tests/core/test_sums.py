"""The sensitivity that a site derives bounds what one row can do, for any query."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from privdl import InputError, Schema
from privdl import queries as q
from privdl.core.rows import BLOCK_ROWS, Rows
from privdl.core.sums import exact_total, lattice_total
from privdl.core.table import PrivateTable
from privdl.queries import Counts, Cross, OneHot, Sum

SCHEMA = Schema.of(
    {"a": {"range": [0, 100]}, "b": {"range": [-7, -0.5]}, "c": {"categories": ["x", "y"]}}
)
numbers = st.floats(-3, 3) | st.sampled_from([0, 1, 1e-300, 1e308, -1e308, 1e9])
columns = st.sampled_from("ab").map(q.Column)
FUNCTIONS = ["abs", "exp", "log", "negative", "reciprocal", "sigmoid", "sign", "sqrt"]


def builds(kind, *arguments):
    return st.tuples(*arguments).map(lambda drawn: kind(*drawn))


def cells_of(scalars):
    """Partitions of three cells."""
    return (
        st.just(q.Categories("c"))
        | builds(q.Bins, scalars, st.tuples(numbers))
        | builds(q.FirstMatch, st.tuples(scalars, scalars))
    )


def grown(scalars):
    several = st.lists(scalars, min_size=1, max_size=3)
    return st.one_of(
        several.map(q.Add),
        several.map(q.Multiply),
        several.map(q.All),
        scalars.map(q.Not),
        builds(q.Apply, st.sampled_from(FUNCTIONS), scalars),
        builds(q.Clip, scalars, numbers, numbers),
        builds(q.Fill, scalars, numbers),
        builds(q.Between, scalars, st.none() | numbers, st.none() | numbers),
        builds(q.Lookup, cells_of(scalars), st.tuples(numbers, numbers, st.none() | numbers)),
    )


scalars = st.recursive(columns | numbers.map(q.Constant) | st.just(q.Draw()), grown, max_leaves=3)
partitions = cells_of(columns) | st.lists(cells_of(scalars), max_size=2).map(q.Cross)
features = (
    partitions.map(q.OneHot)
    | scalars.map(q.Value)
    | builds(q.Table, cells_of(columns), st.tuples(*[st.tuples(numbers, numbers)] * 3))
)
queries = builds(
    q.Counts, st.lists(partitions, min_size=1, max_size=3), st.none() | scalars
) | builds(
    q.Sum,
    st.lists(scalars, min_size=1, max_size=3),
    st.lists(features, min_size=1, max_size=3),
    st.none() | st.floats(1e-3, 1e3),
    st.none() | scalars,
)


def random_table(size, seed):
    rng = np.random.default_rng(seed)

    def column(low, high):
        edge = rng.choice([low, high, np.nan], size)
        return np.where(rng.random(size) < 0.4, edge, rng.uniform(low, high, size))

    cells = {"a": column(0, 100), "b": column(-7, -0.5), "c": rng.integers(0, 3, size, np.uint8)}
    return PrivateTable(SCHEMA, cells)


def total(query, table, lattice):
    values = table.total(lambda rows: lattice_total(query, rows, lattice))
    assert np.array_equal(values, np.trunc(values))
    return np.array([int(value) for value in values], dtype=object)


@settings(max_examples=400)
@given(queries, st.sampled_from([1, 2]), st.integers(1, 40))
def test_one_row_moves_the_sums_by_its_own_vector_within_the_bound(query, norm, size):
    query = TypeAdapter(q.Query).validate_json(query.json)
    query.validate(SCHEMA)
    try:
        lattice = query.lattice(SCHEMA, norm)
    except InputError:
        assume(False)
    table = random_table(size, size)
    whole = total(query, table, lattice)
    assert len(whole) == sum(query.widths(SCHEMA))
    for row in range(min(size, 4)):
        moved = whole - total(query, table.take(np.delete(np.arange(size), row)), lattice)
        assert sum(abs(moved) ** norm) <= lattice.add_remove**norm
        assert list(moved) == list(total(query, table.take([row]), lattice))


@pytest.mark.parametrize("norm", [1, 2])
def test_the_lattice_loses_little_and_the_order_of_rows_nothing(norm):
    weight = q.Apply("sigmoid", q.Add((q.Column("b"), q.Apply("log", q.Column("a")))))
    query = q.Sum((weight,), (q.Value(q.Column("b")), q.OneHot(q.Categories("c"))), bound=2)
    table, lattice = random_table(BLOCK_ROWS + 5, 0), query.lattice(SCHEMA, norm)
    summed = total(query, table, lattice)
    assert list(summed) == list(total(query, table.take(np.arange(table.size)[::-1]), lattice))
    exact = table.total(lambda rows: exact_total(query, rows, norm))
    assert summed.astype(float) * lattice.unit == pytest.approx(exact, rel=2e-3)


@pytest.mark.parametrize(("column", "largest"), [("a", 100), ("b", 7)])
def test_sensitivity_follows_from_both_ends_of_a_range(column, largest):
    lattice = q.Sum((q.Column(column),)).lattice(SCHEMA, 1)
    assert lattice.add_remove * lattice.unit == largest


@pytest.mark.parametrize("edges", [3, 62, 63, 400])
def test_a_long_block_totals_what_its_short_pieces_do(edges):
    cells = q.Bins(q.Column("a"), tuple(np.linspace(1, 99, edges)))
    table = random_table(7_001, 0)
    pieces = [table.take(part) for part in np.array_split(np.arange(table.size), 9)]
    for query in (q.Counts((cells,)), q.Sum((q.Column("b"),), (q.OneHot(cells),))):
        lattice = query.lattice(SCHEMA, 2)
        whole = total(query, table, lattice)
        assert list(whole) == list(sum(total(query, piece, lattice) for piece in pieces))


WIDE = (Cross(),) * 1000


@pytest.mark.parametrize(
    "query", [Counts(WIDE), Counts((Cross(WIDE),)), Sum(features=tuple(map(OneHot, WIDE)))]
)
def test_memory_does_not_grow_with_the_rows_times_the_partitions(query):
    """Running out of it could tell a large table from a small one."""
    schema = Schema.of({"x": {"range": [0, 1]}})
    rows = Rows(schema, {"x": np.zeros(BLOCK_ROWS)}, BLOCK_ROWS)
    lattice = query.lattice(schema, 1)
    tracemalloc.start()
    lattice_total(query, rows, lattice)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < BLOCK_ROWS * len(WIDE) / 5


def test_a_wide_table_is_not_copied_to_remember_its_filled_columns():
    names = [f"x{i}" for i in range(200)]
    schema = Schema.of({name: {"range": [0, 1]} for name in names})
    table = PrivateTable(schema, {name: np.full(4000, 0.5) for name in names})
    query = Sum(features=tuple(q.Value(q.Fill(q.Column(name), 0)) for name in names))
    tracemalloc.start()
    total = table.total(lambda rows: exact_total(query, rows, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total.tolist() == [2000] * 200
    assert peak < 200 * 4000 * 8 / 4
