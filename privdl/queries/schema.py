"""The schema: all that is public about a table. Nothing in it is ever inferred from rows."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    Tag,
    model_validator,
)

from privdl.errors import InputError, validating

MAX_COLUMNS = 5_000
MAX_CATEGORIES = 100_000

Label = StrictBool | StrictInt | StrictFloat | StrictStr
Bound = Annotated[StrictFloat, Field(ge=-1e100, le=1e100)]


class Strict(BaseModel):
    """A frozen value that refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Numeric(Strict):
    """Numbers, clipped to `range`. Cells equal to one of `missing` count as empty."""

    range: tuple[Bound, Bound]
    missing: tuple[Label, ...] = ()

    @model_validator(mode="after")
    def _ascend(self) -> Self:
        if not self.range[1] - self.range[0] >= 1e-100:
            raise ValueError("the range must be [low, high] with low < high")
        return self


class Categorical(Strict):
    """One of `categories`, held as its position. Anything else is missing: one past the last."""

    categories: tuple[Label, ...] = Field(min_length=1, max_length=MAX_CATEGORIES)
    missing: tuple[Label, ...] = ()

    @model_validator(mode="after")
    def _differ(self) -> Self:
        labels = (*self.categories, *self.missing)
        if min(len(set(labels)), len({str(label).strip() for label in labels})) < len(labels):
            raise ValueError("a category or missing code is listed twice")
        return self


def _kind(column: Any) -> str | None:
    keys = column if isinstance(column, dict) else getattr(column, "__dict__", {})
    return "numeric" if "range" in keys else "categorical" if "categories" in keys else None


ColumnSpec = Annotated[
    Annotated[Numeric, Tag("numeric")] | Annotated[Categorical, Tag("categorical")],
    Discriminator(
        _kind,
        custom_error_type="no_bounds",
        custom_error_message="give `range = [low, high]` or `categories = [...]`",
    ),
]


class Schema(Strict):
    """Each column's range or categories, and the column to predict if there is one.

    With two categories in the target, the last is the positive class.
    """

    columns: dict[Annotated[str, Field(min_length=1)], ColumnSpec] = Field(
        min_length=1, max_length=MAX_COLUMNS
    )
    target: str | None = None

    @model_validator(mode="after")
    def _has_target(self) -> Self:
        if self.target is not None and self.target not in self.columns:
            raise ValueError(f"the target {self.target!r} is not one of the columns")
        return self

    @classmethod
    def read(cls, path: str | Path) -> "Schema":
        """The schema in a TOML file."""
        with validating(str(path)):
            return cls.model_validate(tomllib.loads(Path(path).read_text("utf-8-sig")))

    @classmethod
    def of(cls, columns: dict[str, Any], target: str | None = None) -> "Schema":
        """A schema from plain values: `Schema.of({"age": {"range": [0, 100]}})`."""
        with validating("schema"):
            return cls(columns=columns, target=target)

    @property
    def features(self) -> list[str]:
        """The columns that a model may read."""
        return [name for name in self.columns if name != self.target]

    def sources(self, names: Iterable[str]) -> list[str]:
        """The headings that a file needs in order to give the named columns."""
        return list(names)

    def __getitem__(self, name: str) -> Numeric | Categorical:
        if name not in self.columns:
            known = ", ".join(list(self.columns)[:30])
            raise InputError(f"The schema has no column {name!r}. It has: {known}.")
        return self.columns[name]

    def numeric(self, name: str) -> Numeric:
        if not isinstance(spec := self[name], Numeric):
            raise InputError(f"{name!r} holds categories, and this needs a column of numbers.")
        return spec

    def categorical(self, name: str) -> Categorical:
        if not isinstance(spec := self[name], Categorical):
            raise InputError(f"{name!r} holds numbers, and this needs a column of categories.")
        return spec
