"""What a stored column may hold, and how one site's files spell it."""

import re
from datetime import date, timedelta
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    field_serializer,
    field_validator,
    model_validator,
)

MAX_CATEGORIES = 100_000
EPOCH = date(1970, 1, 1)

Label = StrictBool | StrictInt | StrictFloat | StrictStr
Bound = Annotated[StrictFloat, Field(ge=-1e100, le=1e100)]


class Strict(BaseModel):
    """A frozen value that refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # Until its deferred build, `help` would show the fields of a class as **data.
        parameters = []
        for name, field in cls.model_fields.items():
            default = field.get_default(call_default_factory=True)
            shown = Parameter.empty if field.is_required() else default
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=shown))
        cls.__signature__ = Signature(parameters)


class Numeric(Strict):
    """Numbers, clipped to `range`. Cells equal to one of `missing` count as empty.

    The cell 25% is 25 where `percent` is true, 0.25 where it is "fraction", and else refused.
    """

    range: tuple[Bound, Bound]
    missing: tuple[Label, ...] = ()
    percent: StrictBool | Literal["fraction"] = Field(default=False, exclude_if=lambda p: not p)

    @model_validator(mode="after")
    def _ascend(self) -> Self:
        if not self.range[1] - self.range[0] >= 1e-100:
            raise ValueError("the range must be [low, high] with low < high")
        return self

    def admits(self, value: Label) -> bool:
        """Whether a cell may be recoded to `value`."""
        return not isinstance(value, str) and self.range[0] <= value <= self.range[1]


class Date(Numeric):
    """Calendar days, held as days since 1970-01-01 and so queried like any number.

    `range` holds those numbers too. It is written, in TOML and in JSON, as two dates.
    """

    @staticmethod
    def to_number(day: date) -> float:
        return float(day.toordinal() - EPOCH.toordinal())

    @staticmethod
    def to_date(number: float) -> date:
        """The day in which `number` falls."""
        return EPOCH + timedelta(days=number)

    @field_validator("range", mode="before", json_schema_input_type=tuple[date, date])
    @classmethod
    def _read_range(cls, ends: Any) -> Any:
        days = (str(end).removesuffix(" 00:00:00") for end in ends)
        try:
            return [cls.to_number(date.fromisoformat(day)) for day in days]
        except ValueError:
            raise ValueError("give two numbers, or two dates such as 2020-01-31") from None

    @field_serializer("range")
    def _write_range(self, ends: tuple[float, float]) -> list[str]:
        return [self.to_date(end).isoformat() for end in ends]

    @model_validator(mode="after")
    def _no_percent(self) -> Self:
        if self.percent:
            raise ValueError("`percent` is for numbers, and these are dates")
        return self

    def admits(self, value: Label) -> bool:
        if not re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)):
            return False
        return super().admits(self.to_number(date.fromisoformat(str(value))))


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

    def admits(self, value: Label) -> bool:
        return value in self.categories


class Spelling(Strict):
    """How one site's files write a column. It quotes cells, so it is not public.

    `recode` maps a cell to the value that it stands for, or to "" for missing. `format` is a
    `strptime` pattern, for dates that could otherwise be read in two ways.
    """

    recode: dict[str, Label] = Field(default_factory=dict, max_length=MAX_CATEGORIES)
    format: str | None = None

    @field_validator("recode", mode="before")
    @classmethod
    def _as_in_json(cls, pairs: Any) -> Any:
        if not isinstance(pairs, dict):
            return pairs
        return {str(k): str(v) if isinstance(v, date) else v for k, v in pairs.items()}

    def check(self, spec: Numeric | Categorical) -> None:
        for value in set(self.recode.values()) - {"", *spec.missing}:
            if not spec.admits(value):
                raise ValueError(f"`recode` gives {value!r}, which the column cannot hold")
        if self.format is not None:
            parts = re.sub("[bB]", "m", "".join(re.findall("%([dmbByY])", self.format)))
            if not isinstance(spec, Date) or sorted(parts.lower()) != ["d", "m", "y"]:
                raise ValueError('`format` is for dates, as in format = "%d/%m/%Y"')
