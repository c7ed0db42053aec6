import pytest
from hypothesis import given
from hypothesis import strategies as st

from privdl import InputError
from privdl.queries.meter import Meter, pack, unpack


@given(st.lists(st.tuples(st.integers(0, 2**40), st.integers(1, 2**40)), max_size=30))
def test_packed_numbers_come_back_and_their_length_tells_nothing(pairs):
    values, limits = [v % limit for v, limit in pairs], [limit for _, limit in pairs]
    assert unpack(pack(values, limits), limits).tolist() == values
    assert len(pack(values, limits)) == len(pack([0] * len(limits), limits))


def test_a_packed_bit_is_metered_as_four_thirds():
    meter = Meter()
    meter.carry(pack([1] * 2400, 2), copies=2)
    assert meter.bits == 2 * (3200 + 16)  # With the quotes.


@pytest.mark.parametrize("text", ["", "AAAA", "*", pack([3], 4), None])
def test_a_message_that_does_not_fit_is_refused(text):
    with pytest.raises(InputError, match="does not fit"):
        unpack(text, [3])
