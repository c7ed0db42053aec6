"""What each part of a query gives on a few rows, worked by hand."""

import hmac
import math

import numpy as np
import pytest

from privdl import InputError, Schema
from privdl import queries as q
from privdl.core import branchless, joining, moments, sums
from privdl.core.derived import DaysBetween, Log, Ratio, Threshold
from privdl.core.features import Quantiser
from privdl.core.people import kept_rows
from privdl.core.query import Lattice
from privdl.core.rows import PERSON, Padding, Rows, blocks
from privdl.core.table import PrivateTable

SCHEMA = Schema.of({"x": {"range": [-4, 2]}, "y": {"range": [0, 3]}, "c": {"categories": [1, 2]}})
X, Y, C, NAN = q.Column("x"), q.Column("y"), q.Categories("c"), math.nan
TABLE = q.Table(C, ((1, -2), (0, 0.5), (0, 0)))


def rows(x=(-4, 0, 0.5, NAN), y=(3, 0, 1, 2), c=(0, 1, 1, 2)):
    columns = {"x": np.array(x, float), "y": np.array(y, float), "c": np.uint8(c)}
    return Rows(SCHEMA, columns, len(x))


@pytest.mark.parametrize(
    ("node", "values", "interval"),
    [
        (q.Add((X, Y, q.Lookup(C, (1, 2, 3)))), [0, 2, 3.5, NAN], (-3, 8)),
        (q.Multiply((X,)), [-4, 0, 0.5, NAN], (-4, 2)),
        (q.Multiply((X, Y, q.Constant(2))), [-24, 0, 1, NAN], (-24, 12)),
        (q.Multiply((q.Constant(0), q.Apply("reciprocal", Y))), [0, NAN, 0, 0], (0, 0)),
        (q.Multiply((q.Apply("log", Y), q.Constant(0))), [0, NAN, 0, 0], (0, 0)),
        (q.Lookup(C, (None,) * 3), [NAN] * 4, (0, 0)),
        (q.Apply("abs", q.Clip(X, -0.5, 0.25)), [0.5, 0, 0.25, NAN], (0, 0.5)),
        (q.Apply("reciprocal", X), [-0.25, math.inf, 2, NAN], (-(2.0**500), math.inf)),
        (q.Clip(X, 5, 6), [5, 5, 5, NAN], (5, 5)),
        (q.Clip(X, -9, -8), [-8, -8, -8, NAN], (-8, -8)),
        (q.Fill(X, -9), [-4, 0, 0.5, -9], (-9, 2)),
        (q.Between(X, -4, 0), [1, 1, 0, 0], (0, 1)),
        (q.Between(X), [1, 1, 1, 0], (0, 1)),
        (q.All((X, Y)), [0, 0, 1, 0], (0, 1)),
        (q.Not(X), [1, 1, 0, 1], (0, 1)),
    ],
)
@np.errstate(all="ignore")
def test_a_scalar_has_these_values_and_this_interval(node, values, interval):
    np.testing.assert_array_equal(node.values(rows()), values)
    assert node.interval(SCHEMA) == interval


def test_a_condition_holds_anywhere_above_zero():
    first = q.FirstMatch((X, Y))
    assert first.codes(rows()).tolist() == [1, 2, 0, 1] and first.size(SCHEMA) == 3
    assert rows().weights(X).tolist() == [0, 0, 1, 0]
    assert rows().padded(6).weights(q.Not(X)).tolist() == [1, 1, 0, 1, 0, 0]


def test_a_grain_divides_every_value_and_is_no_finer_than_needed():
    assert [branchless.grain_of(*x) for x in ([1 + 2**-52], [0.0], [8, 0, -0.5])] == [-52, 0, -53]
    nodes = (
        X,
        q.Not(X),
        q.Fill(X, 0),
        q.Multiply((X,)),
        q.Add((X,)),
        q.Add((q.Not(X), q.Constant(1))),
    )
    assert [node.grain for node in nodes] == [-1074, 0, -500, -1000, -1000, -52]
    step = 2.0**-500
    assert branchless.flushed(np.array([-step, -0.4 * step, 2 * step])).tolist() == [
        -step,
        0,
        2 * step,
    ]
    assert branchless.sign(np.array([-step, 2 * step])).tolist() == [-1, 1]
    assert [q.Constant(step / 8).operand(None, g) for g in (-500, -1000)] == [0, step / 8]


@np.errstate(all="ignore")
def test_functions_are_right_at_the_ends_of_their_ranges():
    x = np.array([-708, 709.7])
    assert branchless.exp(x) / np.exp(x) == pytest.approx([1, 1], rel=4e-15, abs=0)
    assert branchless.exp(np.array([-708.6, -1e9, 709.8])).tolist() == [0, 0, math.inf]
    x = np.array([2.0**-1022, 2.0**1023, 0.7072, 1.414])
    assert branchless.log(x) / np.log(x) == pytest.approx([1] * 4, rel=1e-15, abs=0)
    assert branchless.reciprocal(2.0 ** np.array([997, 998])).tolist() == [2.0**-997, 0]


@pytest.mark.parametrize(("norm", "largest"), [(1, [1, 3, 4]), (2, [1, 5, 16])])
def test_a_feature_states_its_norm(norm, largest):
    features, tenfold = (q.OneHot(C), TABLE, q.Value(X)), Quantiser(10, 15)
    assert [feature.largest(SCHEMA, norm) for feature in features] == largest
    hot, table, value = (feature.powers(rows(), tenfold, norm) for feature in features)
    assert hot == 10**norm and table.tolist() == [10**norm + 15**norm, 5**norm, 5**norm, 0]
    assert value.tolist() == [15**norm, 0, 5**norm, 0]
    assert Quantiser(1, 9)(np.array([-1.9, 1.9, math.inf])).tolist() == [-1, 1, 0]


def test_lattices_have_these_units_and_sensitivities():
    assert q.Counts((C, q.Cross())).lattice(SCHEMA, 1) == Lattice(1, 2, 1, 3)
    assert q.Counts((C, C)).lattice(SCHEMA, 2) == Lattice(2, 92682, 2**-16, 2**17, Quantiser(2**16))
    steps, whole, fine = 3 * 2**23, Quantiser(1, 2**25), Quantiser(2**11, 2**25)
    assert q.Sum((Y,)).lattice(SCHEMA, 1) == Lattice(1, steps, 2**-23, steps, whole)
    assert q.Sum((X,), bound=3).lattice(SCHEMA, 1) == Lattice(1, steps, 2**-23, 2 * steps, whole)
    assert q.Sum(features=(TABLE, q.OneHot(C))).lattice(SCHEMA, 1) == Lattice(
        1, 2**24, 2**-22, 2**25, fine
    )
    assert q.Sum((X,), bound=0.1).lattice(SCHEMA, 1).add_remove == 26843546  # 0.1·2^28, rounded up.
    for weight in (0, 1e-121, 1e121):
        with pytest.raises(InputError, match="does not bound"):
            q.Sum((q.Constant(weight),)).lattice(SCHEMA, 1)


def test_a_sum_is_as_long_as_the_schema_or_its_bound_allows():
    assert q.Sum((X, Y), (TABLE, q.Value(Y))).longest(SCHEMA, 2) == math.sqrt(25 * 14)
    bounded = [q.Sum((q.Constant(weight),), bound=2) for weight in (0, 0.5, 3)]
    assert [query.longest(SCHEMA, 1) for query in bounded] == [2, 0.5, 2]
    assert [q.Sum((q.Constant(x),)).extent(SCHEMA, 1) for x in (-0.5, 0.5)] == [(-0.5, 0), (0, 0.5)]
    assert q.Sum((X,), bound=3).extent(SCHEMA, 1) == (-3, 2)
    assert q.Sum((q.Apply("log", q.Constant(-1)),), bound=3).extent(SCHEMA, 1) == (-3, 3)
    assert q.Moments((X,), ((1,),), X, bound=3).extent(SCHEMA, 1) == (-3, 3)


@pytest.mark.parametrize(("norm", "length"), [(1, 7), (2, 5)])
def test_a_long_row_is_shrunk_to_the_bound_and_a_short_one_is_kept(norm, length):
    query, block = q.Sum((X, Y), bound=2), rows((-4, 0.5), (3, 1), (0, 0))
    expected = np.array([[-8 / length, 6 / length], [0.5, 1]])
    assert sums.row_vectors(query, block, norm) == pytest.approx(expected)
    assert sums.exact_total(query, block, norm) == pytest.approx(expected.sum(axis=0))
    lattice = query.lattice(SCHEMA, norm)
    total = sums.lattice_total(query, block, lattice) * lattice.unit
    assert total == pytest.approx(expected.sum(axis=0), abs=1e-6)
    huge = sums.exact_total(query, rows((-1e300,), (1e300,), (0,)), norm)
    assert huge[0] == -huge[1] and np.linalg.norm(huge, norm) == pytest.approx(2)


def test_a_weight_is_cut_toward_zero():
    block, lattice = rows((-1.9,), (2.9,), (0,)), Lattice(1, 9, 1.0, 18)
    assert sums.lattice_total(q.Sum((X, Y)), block, lattice).tolist() == [-1, 2]


@pytest.mark.parametrize(("norm", "limit"), [(1, 3 + 4 + 3**2), (2, 26)])
def test_the_integer_check_of_moments_is_exact_at_the_bound(norm, limit):
    s = np.array([[3.0], [-4]] if norm == 1 else [[1.0], [-5], [-5]])  # 51 + (5·5)² = 26².
    v = np.array([[1.0], [-2]])
    assert [moments._within_bound(s, v, norm, most)[0] for most in (limit, limit - 1)] == [1, 0]
    longer = np.vstack([s, [1]])
    assert moments._within_bound(longer, v, norm, limit) == 0


@pytest.mark.parametrize(("norm", "factors"), [(1, [1, 2, 1]), (2, [5, 7, 5])])
def test_the_triangle_weighs_the_entries_above_the_diagonal_for_two(norm, factors):
    query = q.Moments((X, Y), ((1, 0), (0, 1)), X, Y)
    assert query.triangle(norm)[1].tolist() == factors and query.widths(SCHEMA) == [2, 3]


@pytest.mark.parametrize("norm", [1, 2])
def test_moments_are_filtered_shrunk_and_cut_as_documented(norm):
    def totals(x, basis=1.0, first=1.0, second=None, bound=100):
        query = q.Moments((X,), ((basis,),), q.Constant(first), second, bound, Y)
        lattice, block = query.lattice(SCHEMA, norm), rows((x, 1), (1, 0), (0, 0))
        on_lattice = sums.lattice_total(query, block, lattice) * lattice.unit
        return on_lattice.tolist(), sums.exact_total(query, block, norm).tolist()

    assert totals(99) == ([64], [99])
    assert totals(1.9 * 2**-18, first=2**18)[0] == [1]
    assert totals(1, first=1.9 * 2**-18)[0] == [2**-18]
    assert [totals(1, 1 + 2.0**-bits)[0] for bits in (18, 21)] == [[1 + 2**-18], [1]]
    assert [totals(1, 1 + 2.0**-bits, bound=2)[0] for bits in (19, 20)] == [[1 + 2**-19], [1]]
    assert totals(1, 2.0**-70, 2.0**70) == ([1], [1])
    on_lattice, exact = totals(2, first=0, second=q.Constant(50), bound=0.5)
    assert on_lattice == pytest.approx([0, 0.5], abs=1e-3) and exact == pytest.approx([0, 0.5])
    on_lattice, exact = totals(3, first=-99)
    assert on_lattice == pytest.approx([-100]) == exact and exact[0] > -100


def test_padding_follows_its_formula():
    digest = int(hmac.new(b"\1", b"padding", "sha256").hexdigest(), 16)
    assert Padding.keyed("01", 3) == Padding(3072, digest % 3072)
    assert [Padding(10, 3).padded(size) for size in (0, 6, 7, 26)] == [10, 10, 20, 30]
    assert (Padding(10, 3).certain(26), Padding().certain(26), Padding().padded(26)) == (10, 26, 26)
    assert [block.size for block in blocks(SCHEMA, {}, 0)] == [0]
    assert [block.size for block in blocks(SCHEMA, {}, 2**15 + 1)] == [2**15, 1]
    assert rows().padded(6).columns["y"].tolist() == [3, 0, 1, 2, 0, 0]


def test_a_table_is_summed_with_the_padding_that_it_is_given():
    table = PrivateTable(SCHEMA, rows().columns)
    for padding, size in ((Padding(), 4), (Padding(10), 10), (Padding(7), 7)):
        assert table.padded(padding).total(lambda block: block.size) == size
        assert table.padded(padding) is table.padded(padding)


def test_draws_are_splitmix64_and_ignore_how_a_value_is_stored():
    """The published first output from the seed 0."""
    for block in (
        Rows(None, {"c": np.uint8([0])}, 1),
        Rows(None, {"c": np.uint8([1])}, 1, 2**64 - 1),
    ):
        assert block.draws()[0] == (0xE220A8397B1DCDAF >> 11) / 2**53
    draws = Rows(None, {"x": np.array([0.0, -0.0, NAN, -NAN, 1e-300])}, 5).draws()
    assert draws[0] == draws[1] != draws[2] == draws[3] and draws[4] != draws[0]
    assert q.Draw().interval(SCHEMA) == (0, 1)


def test_a_kept_result_cannot_be_altered_and_the_least_recently_used_goes():
    block, computed = Rows(None, {}, 1), []
    for key in "abacab":
        result = block.keep(key, lambda key=key: computed.append(key) or np.zeros(17, np.uint8))
    assert "".join(computed) == "abcb" and not result.flags.writeable


def test_a_repeated_exp_is_not_worked_out_again_and_cannot_be_altered():
    block = rows()
    first = q.Apply("exp", X).values(block)
    assert q.Apply("exp", X).values(block) is first and not first.flags.writeable


def test_what_a_block_remembers_changes_no_value_and_no_filter():
    block, exp = rows().padded(6), q.Apply("exp", X)
    nodes = exp, q.Apply("exp", exp), q.Apply("exp", Y), q.Fill(X, 3), q.Not(Y)
    for at in np.random.default_rng(0).integers(len(nodes), size=50):
        node = nodes[at]
        np.testing.assert_equal(block.weights(node), rows().padded(6).weights(node))
        np.testing.assert_equal(node.values(block), node.values(rows().padded(6)))


def test_each_person_keeps_up_to_the_cap():
    columns = {PERSON: np.uint64([2, 0, 1, 2, 2, 1, 3]), "x": np.arange(7.0)}
    for most, people in ((1, [1, 2, 3]), (2, [1, 1, 2, 2, 3]), (None, [1, 1, 2, 2, 2, 3])):
        assert columns[PERSON][kept_rows(SCHEMA, columns, most, 0)].tolist() == people


@pytest.mark.parametrize(
    ("sizes", "lengths"),
    [([], []), ([32, 32, 2], [2, 1]), ([25, 41], [1, 1]), ([1] * 21, [10, 10, 1]), ([2000], [1])],
)
def test_partitions_are_joined_up_to_1024_cells(sizes, lengths):
    assert [len(sizes[run]) for run in joining.runs(sizes)] == lengths


def test_derived_ranges_come_from_the_right_ends():
    assert DaysBetween(days_between=("a", "b")).reach((1, 10), (100, 1000)) == (90, 999)
    assert Log(log="a").reach((0.5, 4)) == (-math.log(2), math.log(4))
    assert Log(log="a").compute(np.array([0.5]))[0] == pytest.approx(-math.log(2))
    ratio = Ratio(ratio=("a", "b"))
    assert ratio.reach((-1, 2), (0.25, 0.5)) == (-4, 8) and ratio.reach((1, 2), (-2, -1)) == (
        -2,
        -0.5,
    )
    assert ratio.bounded((0.25, 0.5), (1, 2)).range == (0.125, 0.5)
    for ranges in (
        [(1, 2), (-1, 1)],
        [(1, 2), (-1, 0)],
        [(-1e99, 0), (0.01, 1)],
        [(0, 1e99), (0.01, 1)],
    ):
        with pytest.raises(ValueError, match="Give `range`"):
            ratio.bounded(*ranges)
    with pytest.raises(ValueError, match="too narrow"):
        ratio.bounded((1e-99, 2e-99), (50, 60))
    Threshold(threshold="a", at_least=2).bounded((1, 2))
    for cut in ({"at_least": 1}, {"above": 2}, {"above": 1.5, "at_least": 1.5}):
        with pytest.raises(ValueError):
            Threshold(threshold="a", **cut).bounded((1, 2))
    with pytest.raises(ValueError, match="at most 2"):
        Threshold(threshold="a", above=1, categories=(1, 2, 3))


def test_days_run_from_the_first_date_to_the_second():
    assert DaysBetween(days_between=("a", "b")).compute(np.array([3]), np.array([10])) == [7]
    assert Threshold(threshold="a", above=1).categories == (0, 1)


@pytest.mark.parametrize(("norm", "slack"), [(1, 2), (2, 1)])
def test_the_second_moment_leaves_room_for_rounding_each_entry(monkeypatch, norm, slack):
    """Four entries that each move by a half move the vector by `slack`."""
    query = q.Moments((Y,) * 4, np.eye(4).tolist(), q.Constant(0), q.Constant(1e9))
    block, factors, seen = rows((0,), (1,), (0,)), moments._factors, []

    def watched(query, rows, u, *more):
        a, c = factors(query, rows, u, *more)
        seen.append(np.linalg.norm((u * c).ravel(), norm))
        return a, c

    monkeypatch.setattr(moments, "_factors", watched)
    sums.lattice_total(query, block, query.lattice(SCHEMA, norm))
    assert 0 < math.sqrt(2**24 / (1 if norm == 1 else 5)) - slack - seen[0] < 1e-5
