"""Synthetic rows: `synthesize` pays once for a `Synthesizer`, which gives any number free."""

import csv
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, Literal, Self, TextIO

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, model_validator

from privdl.core.budget import Amount
from privdl.core.columns import Date
from privdl.core.derived import Derived
from privdl.core.schema import Categorical, Numeric, Schema, Strict
from privdl.errors import InputError
from privdl.protocols.synthesis import measuring
from privdl.protocols.synthesis.axes import Axis, size
from privdl.protocols.synthesis.sampling import draw_cells
from privdl.protocols.synthesis.tuning import SynthesisTuning
from privdl.queries.federation import Sites, federation
from privdl.queries.filters import Where, column_named, condition
from privdl.queries.guarantee import Guarantee
from privdl.queries.plan import Epsilon
from privdl.queries.spending import Job, Spending, delivering, spend
from privdl.queries.view import View
from privdl.results import SavedResult
from privdl.writing import spreadsheet_text

MARK = "synthetic"  # The first heading of a file of such rows.
MAX_COLUMNS, MAX_CELLS = 1_000, 10**9
_CELLS_AT_ONCE = 2_000_000  # When writing a file.


class Match(Strict):
    """How far the synthetic distribution is from one noisy table, in total variation."""

    columns: tuple[str, ...]
    distance: float
    noise: float  # The distance that the table's noise alone would give.


class Synthesizer(SavedResult):
    """A distribution learned from noisy tables. Made by `synthesize`.

    It holds only noisy answers and public facts, so it and its rows can be shared.

    Attributes
    ----------
    rows : int
        A noisy count of the real rows.
    guarantee : Guarantee
        What it cost.

    Examples
    --------
    >>> import privdl
    >>> schema = privdl.Schema.of({"sex": {"categories": ["f", "m"]}})
    >>> site = privdl.ExactSite({"sex": ["f", "m"] * 50}, schema)
    >>> privdl.synthesize(site, epsilon=1).save("synthesizer.json")
    >>> privdl.Synthesizer.read("synthesizer.json").sample(5).shape
    (5, 1)
    """

    format: Literal["privdl-synthesizer"] = "privdl-synthesizer"
    version: Literal[1] = 1
    table: Schema
    rows: int = Field(ge=0)
    guarantee: Guarantee
    matches: tuple[Match, ...]
    axes: tuple[Axis, ...]
    weights: tuple[NonNegativeFloat, ...]
    chances: tuple[tuple[tuple[NonNegativeFloat, ...], ...], ...]  # By axis, cell and component.

    @model_validator(mode="after")
    def _fits_schema(self) -> Self:
        shapes = [(size(axis), len(self.weights)) for axis in self.axes]
        if [axis.column for axis in self.axes] != measuring.modelled(self.table)[0] or shapes != [
            np.shape(each) for each in self.chances
        ]:
            raise ValueError("its columns do not fit its schema")
        return self

    def sample(self, rows: int | None = None, *, seed: int | None = None) -> Any:
        """A DataFrame of synthetic rows, by default about as many as there are real ones. Free."""
        import pandas as pd

        columns = self._columns(self._count(rows), _generator(seed))
        frame = pd.DataFrame(dict(columns), copy=False)
        frame.attrs[MARK] = str(self.guarantee)
        return frame

    def write_csv(self, file: TextIO, rows: int | None = None, *, seed: int | None = None) -> None:
        """Write rows to an open text file, under a first column that marks each as synthetic."""
        import pandas as pd

        rows, rng, mark = self._count(rows), _generator(seed), MARK
        while mark.casefold() in map(str.casefold, self.table.columns):
            mark += "_"
        csv.writer(file, lineterminator="\n").writerow(
            [mark, *map(spreadsheet_text, self.table.columns)]
        )
        at_once = _CELLS_AT_ONCE // len(self.table.columns)
        for start in range(0, rows, at_once):
            columns = dict(self._columns(min(at_once, rows - start), rng, for_file=True))
            frame = pd.DataFrame({mark: MARK} | columns)
            frame.to_csv(file, header=False, index=False, lineterminator="\n")

    def records(self) -> list[dict[str, Any]]:
        """For each noisy table: its `distance` from the rows, and what its `noise` explains."""
        return [dict(each) | {"columns": ", ".join(each.columns)} for each in self.matches]

    def to_dict(self) -> dict[str, Any]:
        """The guarantee and the match to each table, ready for JSON."""
        guarantee = self.guarantee.model_dump(mode="json")
        return {MARK: True, "rows": self.rows, "tables": self.records(), "guarantee": guarantee}

    def __str__(self) -> str:
        distance, noise = np.mean([(each.distance, each.noise) for each in self.matches], axis=0)
        worst = max(self.matches, key=lambda each: each.distance - each.noise)
        return (
            f"A synthesizer of {len(self.table.columns)} column(s), from about {self.rows:,} rows: "
            f"{self.guarantee}.\nIts mean distance from {len(self.matches):,} noisy table(s) is "
            f"{distance:.3f}, where their noise alone would give {noise:.3f}. It fits "
            f"{' by '.join(worst.columns)} least well: {worst.distance:.3f} against "
            f"{worst.noise:.3f}."
        )

    def _count(self, rows: int | None) -> int:
        most = MAX_CELLS // len(self.table.columns)
        if rows is None:
            return min(self.rows, most)
        if isinstance(rows, bool) or not (isinstance(rows, Integral) and 0 <= rows <= most):
            raise InputError(f"rows must be a whole number from 0 to {most:,}, not {rows!r}.")
        return int(rows)

    def _columns(
        self, rows: int, rng: np.random.Generator, for_file: bool = False
    ) -> Iterator[tuple[str, Any]]:
        weights, chances = np.array(self.weights), map(np.array, self.chances)
        cells = draw_cells(weights / weights.sum(), [c / c.sum(axis=0) for c in chances], rows, rng)
        values = {a.column: a.values(codes, rng) for a, codes in zip(self.axes, cells, strict=True)}
        for duration, end in measuring.modelled(self.table)[1].items():
            start = self.table[duration].inputs[0]  # type: ignore[union-attr]
            values[end] = (values[start] + values[duration]).round().clip(*self._range(end))
        whole = {axis.column for axis in self.axes if getattr(axis, "whole", False)}
        for name, spec in self.table.columns.items():
            if isinstance(spec, Derived):
                computed = spec.compute(*(values[source] for source in spec.inputs))
                values[name] = computed.clip(*spec.range) if isinstance(spec, Numeric) else computed
        for name, spec in self.table.columns.items():
            yield name, _as_people_write(values.pop(name), spec, name in whole, for_file)

    def _range(self, name: str) -> tuple[float, float]:
        return self.table.numeric(name).range


@delivering
def synthesize(
    sites: Sites,
    columns: Iterable[str] | None = None,
    *,
    target: str | None = None,
    where: Where = None,
    epsilon: Epsilon | None = None,
    delta: Amount = 0,
    share: float | None = None,
    shared: bool = False,
    analyst: str = "",
    purpose: str = "",
    resume: str | None = None,
    tuning: SynthesisTuning | None = None,
) -> Synthesizer:
    """Learn to make rows that look like the sites' own, from noisy cross-tables.

    Parameters
    ----------
    sites : Site, list of Site, or Study
        Whose rows to imitate, taken together.
    columns : list of str, optional
        By default, all. A derived column brings those that it is derived from.
    target : str, optional
        A column whose relations to the others matter most. By default the schema's, if it has one.
    where : dict, str or list of str, optional
        Imitate only such rows, as in `"age>=65"`.
    epsilon : float or list of float
        What each site is charged.
    delta : float, default 0
        Give one if you can: Gaussian noise suits many tables far better.
    share : float, optional
        With a study, the part of it to spend, in place of epsilon and delta.
    shared : bool, default False
        Share the noise among the sites of a roster.
    analyst, purpose : str
        Who asks and why, for the ledgers.
    resume : str, optional
        The id of an interrupted call's plan.
    tuning : SynthesisTuning, optional
        Other settings, for a benchmark to try.

    Returns
    -------
    Synthesizer
        Its `sample(rows)` gives a DataFrame, free.

    Examples
    --------
    >>> import privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}})
    >>> site = privdl.Site({"age": [30, 50] * 500}, schema, privdl.Budget(1, 1e-6))
    >>> privdl.synthesize(site, epsilon=1, delta=1e-6).sample(20).shape
    (20, 1)
    """
    if not isinstance(tuning, SynthesisTuning | None):
        raise InputError("tuning must be a privdl.protocols.synthesis.tuning.SynthesisTuning.")
    sites = federation(sites)
    common = sites.schema
    if columns is None:
        columns = sites.all_columns()
    names = [column_named(c, common) for c in ([columns] if isinstance(columns, str) else columns)]
    aims = {site.schema.target for site in sites}
    if target is not None:
        names.append(target := column_named(target, common))
    elif len(aims) == 1 and aims <= set(names):
        target = aims.pop()
    if not 0 < len(names := common.lineage(names)) <= MAX_COLUMNS:
        raise InputError(f"Name from 1 to {MAX_COLUMNS:,} columns to synthesize.")
    schema = View(columns=tuple(names), target=target).of(common)
    job = Job(
        "synthesize",
        f"{schema.model_dump_json()} {tuning}",
        lambda plan: measuring.Synthesis(plan, tuning),
        steps=len(names) * (len(names) + 1),
        work=measuring.work(schema),
        schema=schema,
        where=condition(where, common),
    )
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    fit, guarantee = spend(sites, job, spending)
    return Synthesizer(
        table=schema,
        rows=round(fit.rows),
        guarantee=guarantee,
        matches=tuple(_matches(fit)),
        axes=tuple(fit.axes),
        weights=fit.mixture.weights.tolist(),
        chances=tuple(fit.mixture.chances(i).round(7).tolist() for i in range(len(fit.axes))),
    )


def _matches(fit: measuring.Synthesis) -> Iterator[Match]:
    for margin, table in fit.tables.items():
        distance = np.abs(fit.mixture.table(margin) - table.counts / fit.rows).sum() / 2
        noise = table.noise(fit.rows)
        columns = tuple(fit.axes[each.column].column for each in margin)
        yield Match(columns=columns, distance=round(distance, 5), noise=round(noise, 5))


def _generator(seed: int | None) -> np.random.Generator:
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    return np.random.default_rng(seed)


def _as_people_write(
    values: NDArray[Any], spec: Numeric | Categorical, whole: bool, for_file: bool
) -> Any:
    import pandas as pd

    if isinstance(spec, Categorical):
        labels = [
            spreadsheet_text(label) if for_file and isinstance(label, str) else label
            for label in spec.categories
        ]
        gaps = bool((values == len(labels)).any())
        kind = object if gaps or len(set(map(type, labels))) > 1 else None
        return pd.Series([*labels, *[None] * gaps], dtype=kind).array.take(values)
    if isinstance(spec, Date):
        return pd.Series(values.astype("datetime64[D]").astype("datetime64[s]")).array
    if whole and not np.isnan(values).any():
        return values.astype(np.int64)
    return pd.array(values, "Int64") if whole and for_file else values
