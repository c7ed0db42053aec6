"""Reading new rows as a model's sites read theirs, although their recodes are not public."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from privdl.core.columns import Spelling
from privdl.core.oracle import Oracle
from privdl.core.schema import Schema, listing
from privdl.errors import InputError
from privdl.ingest.parsing import CellCounts, warn_of_unknown

_WAY_OUT = (
    "A model holds no recodes, so give the schema that has them: --schema, predict(rows, schema), "
    "or an estimator's set_params(schema=...). If these rows need none, give --no-recodes, or the "
    "model's own `table` as the schema."
)


@dataclass(frozen=True)
class SiteSpellings:
    """What the sites of a fit used, if they were in this process and agreed. Never pickled."""

    known: Mapping[str, Spelling] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, sites: Sequence[Oracle]) -> Self:
        first = sites[0].spellings
        return cls(first if all(site.spellings == first for site in sites) else None)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return SiteSpellings, ()


@dataclass(frozen=True)
class Reading:
    """The schema by which to parse rows for a model."""

    schema: Schema
    complete: bool  # False if the sites may have had recodes that it lacks.

    @classmethod
    def of(
        cls, table: Schema, spellings: Mapping[str, Spelling] | None, recoded: Sequence[str]
    ) -> Self:
        """`recoded` are the columns in which a site gave some valid cell another meaning."""
        if spellings is None and recoded:
            raise InputError(f"The sites recoded values of {listing(recoded, 10)}. {_WAY_OUT}")
        return cls(table.spelled(spellings or {}), spellings is not None)

    def check(self, tallies: Mapping[str, CellCounts], source: str) -> None:
        """An unknown cell is missing, as at the sites, unless they may have recoded it."""
        unknown = [
            f"{name} ({tally.unknown:,}, such as {tally.commonest.most_common(1)[0][0]!r:.40})"
            for name, tally in tallies.items()
            if tally.unknown
        ]
        if unknown and not self.complete:
            raise InputError(f"{source}: unknown values in {listing(unknown, 10)}. {_WAY_OUT}")
        warn_of_unknown(tallies, source)


def spellings_for(table: Schema, own: Schema) -> dict[str, Spelling]:
    """The spellings of `own`, with its missing codes that `table` lacks as further recodes."""
    if not isinstance(own, Schema):
        raise InputError(f"schema must be a Schema, as from Schema.read(path), not {own!r:.60}.")
    spellings = dict(own.spellings)
    for name in own.columns.keys() & table.sources(table.columns):
        if extra := set(own[name].missing) - set(table[name].missing):
            codes = {str(code): "" for code in extra}
            spelling = spellings.get(name, Spelling())
            spellings[name] = Spelling(recode=codes | spelling.recode, format=spelling.format)
    return spellings
