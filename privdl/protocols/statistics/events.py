"""An outcome that a row either has or has not."""

import re
from dataclasses import dataclass

from privdl.core.schema import Categorical, Schema
from privdl.errors import InputError
from privdl.protocols.statistics.grouping import one_column
from privdl.queries import FirstMatch, Not
from privdl.queries.filters import condition, event_among


@dataclass(frozen=True)
class BinaryOutcome:
    name: str  # As a filter, such as died=1.
    cells: FirstMatch  # Rows with the event, rows without, and rows where it is missing.

    @classmethod
    def of(cls, text: str, schema: Schema) -> "BinaryOutcome":
        """From a filter, or a column of two values."""
        wanted: object = text
        if is_filter(text, schema):
            column = one_column(re.split("[<>=!]", text)[0].strip(), schema)
        else:
            spec = schema[column := one_column(text, schema)]
            values = spec.categories if isinstance(spec, Categorical) else spec.range
            if len(values) != 2 or not (isinstance(spec, Categorical) or values == (0, 1)):
                example = f"={values[-1]}" if isinstance(spec, Categorical) else ">=VALUE"
                raise InputError(
                    f"{column!r} has other than two values. Say which is the event, as in "
                    f"'{column}{example}'."
                )
            level = values[event_among(column, values)]
            wanted, text = {column: [level]}, f"{column}={level}"
        happened, lacking = condition(wanted, schema), condition({column: None}, schema)  # type: ignore[arg-type]
        assert happened and lacking
        return cls(text, FirstMatch((happened, Not(lacking))))


def is_filter(text: str, schema: Schema) -> bool:
    return isinstance(text, str) and text not in schema.columns and bool(re.search("[<>=]", text))
