"""Whose row is whose, and which of a person's rows are kept."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privdl.files.names import fold
from privdl.queries.rows import PERSON, Rows
from privdl.queries.schema import Schema

NOBODY = 0
_BLANKS = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none")


def person_keys(cells: Any, secret: str) -> NDArray[np.uint64]:
    """A keyed hash of each id, so that ids are never stored; NOBODY where there is none.

    Case and spacing are ignored, and 7, 7.0 and "7" are one person.
    """
    import pandas as pd
    import pyarrow as pa

    if isinstance(cells, pa.Array | pa.ChunkedArray):
        # One empty cell would turn the others into floats, and so round a long id.
        series = cells.to_pandas(integer_object_nulls=True)
    else:
        series = cells.to_pandas() if hasattr(cells, "to_pandas") else pd.Series(cells)
    positions, distinct = series.factorize()
    ids = np.array([fold(str(cell)).removesuffix(".0") for cell in distinct.tolist()], object)
    keys = pd.util.hash_array(ids, hash_key=secret[:16], categorize=False) | np.uint64(1)
    keys[pd.Index(ids).isin(_BLANKS)] = NOBODY
    return np.append(keys, np.uint64(NOBODY))[positions]


def kept_rows(
    schema: Schema, columns: Mapping[str, NDArray[Any]], most: int | None, salt: int
) -> NDArray[Any]:
    """The positions of up to `most` rows of each person, in order of person.

    A person's rows with the lowest keyed hashes stay, so the choice depends on nobody else's rows
    nor on the order. A row with no id could be anybody's, so it goes.
    """
    people = columns[PERSON]
    values = {name: column for name, column in columns.items() if name != PERSON}
    values[" person"] = people  # So that each person's ranking is independent of the others'.
    order = np.lexsort((Rows(schema, values, len(people), salt).draws(), people))
    ranks = np.arange(len(order)) - np.searchsorted(people[order], people[order])
    return order[(people[order] != NOBODY) & (ranks < (most or len(order)))]
