import math

import pytest

from privdl import Schema
from privdl.protocols.rules.conditions import Axis, Ruler, by_column

SCHEMA = Schema.of({"age": {"range": [0, 100]}, "ward": {"categories": list("abcdef")}})
AGE, WARD = Axis.of(SCHEMA, "age", [0.5, 40, 65]), Axis.of(SCHEMA, "ward")
ATOM = Axis.of(SCHEMA, "age", [0, math.nextafter(0, 1)])


@pytest.mark.parametrize(
    ("axis", "mask", "words"),
    [
        (AGE, "00110", "age >= 40"),
        (AGE, "01100", "0.5 <= age < 65"),
        (AGE, "10011", "age < 0.5 or age >= 65 or age is missing"),
        (AGE, "11110", "age is not missing"),
        (ATOM, "0010", "age > 0"),
        (ATOM, "0100", "age is 0"),
        (WARD, "1010001", "ward is a, c or missing"),
        (WARD, "0111111", "ward is not a"),
        (WARD, "0111110", "ward is none of a, missing"),
    ],
)
def test_conditions_read_as_words(axis, mask, words):
    assert str(axis.among([mark == "1" for mark in mask])) == words


def test_conditions_on_one_column_merge():
    old, oldest = AGE.among([0, 0, 1, 1, 0]), AGE.among([0, 0, 0, 1, 0])
    assert [str(c) for c in by_column([old, ~oldest, WARD.among([1] * 7)])] == ["40 <= age < 65"]
    assert old | oldest == old


def test_a_ruler_covers_its_range_in_round_numbers():
    ruler = Ruler.of(Schema.of({"x": {"range": [-0.25, 0.7]}}).numeric("x"), 2)
    assert ruler.at([0, 1, 60]) == [-0.3, -0.29, 0.3] and ruler.at([ruler.ticks])[0] > 0.7
