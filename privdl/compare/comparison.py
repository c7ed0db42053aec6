"""Running protocols with and without noise, beside the references, and summarising the runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from privdl.baselines import COMPARABLE
from privdl.compare.dealing import deal, exact_sites, load, pool, simulate, simulated_notion
from privdl.compare.references import matrix, references
from privdl.compare.scoring import labelled, scores, targets
from privdl.core.budget import Budget
from privdl.core.expressions import Floats
from privdl.core.notions import ExampleLevel, Notion, Privacy
from privdl.core.table import PrivateTable
from privdl.errors import InputError
from privdl.ingest.tables import Dialect
from privdl.protocols import Protocol
from privdl.protocols.registry import protocol_named
from privdl.protocols.targets import binary_label
from privdl.queries import Oracle, Schema
from privdl.queries.federation import federation
from privdl.queries.plan import Progress
from privdl.queries.sharing import NEEDS_OWN_ANSWERS, assumed_colluders
from privdl.report.accuracy import plot_accuracy
from privdl.report.page import render
from privdl.results import TableResult

NOT_PRIVATE = "A comparison reads raw rows and seeds its noise. It is not itself private."
MAX_ALONE = 10  # Sites that learn alone; of more, the first ones stand for all.


@dataclass(frozen=True)
class Result:
    """One metric of one method, over its runs. `epsilon` is None where there is no privacy.

    Without privacy, `protocol` is a protocol's name for that protocol without noise, the name
    followed by "-alone" for one site learning by itself (the spread is then over sites),
    a baseline's name, "constant", "sklearn-linear" or "sklearn-boosting".

    Where the sites share the noise, `colluders` is set, and the name followed by "-unshared" is
    the same protocol with the full noise at each site.

    Examples
    --------
    >>> from privdl.compare import Result
    >>> Result("constant", "none", None, None, 3, "auc", 0.5, 0.0, None, None).mean
    0.5
    """

    protocol: str
    privacy: str
    epsilon: float | None
    delta: float | None
    sites: int
    metric: str
    mean: float
    sd: float
    rounds: float | None
    bits: float | None
    colluders: int | None = None


@dataclass(frozen=True, repr=False)
class Comparison(TableResult):
    """What `compare` found: a `Result` for each method, epsilon, number of sites and metric.

    Attributes
    ----------
    results : tuple of Result
    runs : int

    Examples
    --------
    >>> from privdl.compare import Comparison, Result
    >>> result = Result("boosting", "example", 1.0, 0.0, 3, "auc", 0.9, 0.01, 9, 8e5)
    >>> Comparison((result,), runs=5).to_frame()["mean"].tolist()
    [0.9]
    """

    results: tuple[Result, ...]
    runs: int
    note: ClassVar[str] = NOT_PRIVATE

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(result.metric for result in self.results))

    @property
    def site_counts(self) -> list[int]:
        """The numbers of sites on which the private protocols ran."""
        return sorted({result.sites for result in self.results if result.epsilon is not None})

    def to_dict(self) -> dict[str, Any]:
        """`runs` and `results`, ready for JSON."""
        return {"runs": self.runs, "results": self.records()}

    def records(self) -> list[dict[str, Any]]:
        """A line for each `Result`."""
        return [asdict(result) for result in self.results]

    def plot(self, metric: str | None = None, against: str | None = None) -> Any:
        """Plot accuracy against epsilon, or against the number of sites.

        Parameters
        ----------
        metric : str, optional
            By default the first of `metrics`.
        against : {"epsilon", "sites"}, optional
            By default "sites" if several numbers of them were compared. A plot against epsilon
            shows the largest number.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if metric not in (None, *self.metrics):
            raise InputError(f"metric must be one of {', '.join(self.metrics)}, not {metric!r}.")
        if against not in (None, "epsilon", "sites"):
            raise InputError(f"against must be epsilon or sites, not {against!r}.")
        against = against or ("sites" if len(self.site_counts) > 1 else "epsilon")
        return plot_accuracy(self.records(), metric or self.metrics[0], against)

    def to_html(self) -> str:
        """The plots and the table, as one self-contained page."""
        return render("comparison.html", **self.page_context())

    def page_context(self) -> dict[str, Any]:
        """What the template `comparison_section.html` needs."""
        plots = [self.plot(metric, "epsilon") for metric in self.metrics[:2]]
        if len(self.site_counts) > 1:
            epsilons = {result.epsilon for result in self.results} - {None}
            plots = [self.plot(against="sites"), *(plots if len(epsilons) > 1 else [])]
        return {"comparison": self, "not_private": NOT_PRIVATE, "accuracy_plots": plots}

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headings and lines for people to read: a method a line."""
        lines: dict[tuple[Any, ...], list[str]] = {}
        sites = ["sites"] if len(self.site_counts) > 1 else []
        for r in self.results:
            epsilon = "not private" if r.epsilon is None else f"{r.epsilon:g}"
            sent = ["" if x is None else f"{x:,.0f}" for x in (r.rounds, r.bits)]
            name = r.protocol if r.colluders is None else f"{r.protocol}, shared noise"
            start = [name, epsilon, *([f"{r.sites:,}"] if sites else [])]
            line = lines.setdefault((r.protocol, r.epsilon, r.sites), [*start, *sent])
            line.insert(-2, f"{r.mean:.4f}" + (f" ±{r.sd:.4f}" if r.sd else ""))
        return ["method", "epsilon", *sites, *self.metrics, "rounds", "bits"], list(lines.values())


@dataclass(frozen=True)
class _ScoredFit:
    scores: dict[str, float]
    rounds: int | None = None
    bits: int | None = None


def compare(
    data: Any,
    schema: Schema,
    test: Any,
    *,
    protocols: Sequence[str | Protocol] = ("boosting",),
    epsilons: Sequence[float],
    delta: float = 0.0,
    privacy: Privacy = "example",
    sites: int | Sequence[int] | None = None,
    shared: bool = False,
    colluders: int | None = None,
    runs: int = 5,
    seed: int = 0,
    dialect: Dialect | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Score each protocol at each epsilon on `test`, beside the non-private alternatives.

    It reads raw rows and seeds its noise, so it is not itself private.

    Parameters
    ----------
    data : table or list of tables
        One for each site, or one whose rows are dealt at random to `sites`. A table is a
        DataFrame or a path.
    schema : Schema
    test : table
        The rows to score on.
    protocols : sequence of str or Protocol
        They may include the baselines that send raw examples, which are not private.
    epsilons : sequence of float
        What each site spends.
    delta : float
        Beside each epsilon. Above 0, it allows Gaussian noise.
    privacy : str or notion
        Under local privacy and without `sites`, each row is a site.
    sites : int or sequence of int, optional
        Several numbers show how accuracy falls as the same rows are spread over more sites. The
        methods that are not private then run on the largest number.
    shared : bool
        Run each protocol with shared noise, and also without.
    colluders : int, optional
        How many sites the sharing allows to collude. By default, the largest minority.
    runs, seed : int
        The private fits for each figure, and the seed of their noise.
    dialect : Dialect, optional
        Of text files.
    progress : callable, optional
        Told the fraction done.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from privdl import Schema
    >>> from privdl.compare import compare
    >>> import pandas as pd
    >>> schema = Schema.of({"x": {"range": [0, 9]}, "y": {"categories": [0, 1]}}, target="y")
    >>> rows = pd.DataFrame({"x": [1, 8] * 300, "y": [0, 1] * 300})
    >>> found = compare(rows, schema, rows, epsilons=[1], sites=[1, 4], shared=True, runs=1)
    >>> found.site_counts
    [1, 4]
    """
    baselines = list(dict.fromkeys(p for p in protocols if isinstance(p, str) and p in COMPARABLE))
    chosen = (
        protocol_named(p) if isinstance(p, str) else p for p in protocols if p not in baselines
    )
    learners = list({learner.name: learner for learner in chosen}.values())
    if len(learners) + len(baselines) < len(set(map(repr, protocols))):
        raise InputError("Results go by a protocol's name, so give each protocol once.")
    budgets = list(dict.fromkeys(Budget(epsilon, delta) for epsilon in epsilons))
    if not (protocols and budgets and 1 <= runs <= 10_000 and seed >= 0):
        raise InputError("Give a protocol, an epsilon, 1 to 10,000 runs and a seed of 0 or more.")
    for learner in learners:
        learner.check(schema)
    if baselines:
        binary_label(schema)
    notion, rng = simulated_notion(privacy, sites), np.random.default_rng(seed)
    counts = _site_counts(sites)
    given = data if isinstance(data, list | tuple) else [data]
    # One site has nobody to share with. Among several numbers of sites, it stands for pooling.
    assumed = {
        size: assumed_colluders(size, shared, colluders)
        for size in (len(given) if count is None else count for count in counts)
        if size != 1 or len(counts) == 1
    }
    if shared:
        _check_sharing(learners, notion)
    tables = [load(part, schema, dialect, notion.person) for part in given]
    dealt = [deal(tables, count, rng) for count in counts]
    held_out = labelled(load(test, schema, dialect, None))
    trials = [_Trial(each, held_out, notion, runs, rng) for each in dealt]
    trial = trials[-1]
    for learner in learners:
        learned = learner.view(federation(exact_sites(trial.tables)), None, None).target
        if learned != schema.target:
            raise InputError(
                f"{learner.name} would predict {learned!r}, and be scored on the schema's target, "
                f"{schema.target!r}. Make them one, or compare coefficients with --formula."
            )

    stages: list[Iterable[Result]] = []
    for learner in learners:
        for budget, each in product(budgets, trials):
            allowed = assumed.get(len(each.tables))
            stages.append(each.private(learner, learner.name, budget, allowed))
            if allowed is not None:
                stages.append(each.private(learner, f"{learner.name}-unshared", budget, None))
        stages.append(trial.exact(learner, budgets[0]))
    stages += [*map(trial.baseline, baselines), trial.references()]
    results: list[Result] = []
    for done, stage in enumerate(stages, 1):
        results += stage
        if progress:
            progress(done / len(stages))
    return Comparison(tuple(results), runs)


def _site_counts(sites: int | Sequence[int] | None) -> Sequence[int | None]:
    if sites is None:
        return [None]
    counts = list(sites) if isinstance(sites, Iterable) else [sites]
    if not counts or not all(isinstance(count, Integral) for count in counts):
        raise InputError(f"sites must be a whole number or a list of them, not {sites!r}.")
    return sorted(set(map(int, counts)))


def _check_sharing(learners: Sequence[Protocol], notion: Notion) -> None:
    if not isinstance(notion, ExampleLevel):
        raise InputError(f"Noise cannot be shared under {notion.title}.")
    if not learners:
        raise InputError("The baselines add no noise, so they have none to share.")
    for learner in learners:
        if not learner.totals_only:
            raise InputError(f"{learner.name} {NEEDS_OWN_ANSWERS}")


@dataclass(frozen=True)
class _Trial:
    """The ways to learn from some sites' tables. Each gives its results when they are asked for."""

    tables: list[PrivateTable]
    test: PrivateTable
    notion: Notion
    runs: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        if not (self.test.size and any(labelled(table).size for table in self.tables)):
            which = "training" if self.test.size else "test"
            raise InputError(f"No {which} row has a value of {self.test.schema.target!r}.")

    def private(
        self, learner: Protocol, name: str, budget: Budget, colluders: int | None
    ) -> Iterator[Result]:
        """The sites share the noise if `colluders` is given."""
        fits = []
        for _ in range(self.runs):
            oracles = simulate(self.tables, self.notion, budget, self.rng, colluders)
            fits.append(self._fit(learner, oracles, budget, shared=colluders is not None))
        sites = sum(oracle.privacy_facts.get("entities", 1) for oracle in oracles)
        for result in _summary(name, fits, sites, budget, self.notion.notion):
            yield replace(result, colluders=colluders)

    def exact(self, learner: Protocol, budget: Budget) -> Iterator[Result]:
        sites = exact_sites(self.tables)
        yield from _summary(learner.name, [self._fit(learner, sites, budget)], len(sites))
        if len(sites) > 1:
            alone = [
                _ScoredFit(self._fit(learner, [site], budget).scores) for site in sites[:MAX_ALONE]
            ]
            yield from _summary(f"{learner.name}-alone", alone, 1)

    def baseline(self, name: str) -> Iterator[Result]:
        parts = [(matrix(table), targets(table)) for table in map(labelled, self.tables)]
        fits = (COMPARABLE[name](parts, self.rng) for _ in range(self.runs))
        test = matrix(self.test)
        runs = [
            _ScoredFit(self._scores(f.predict_proba(test)), f.meter.rounds, f.meter.bits)
            for f in fits
        ]
        yield from _summary(name, runs, len(parts))

    def references(self) -> Iterator[Result]:
        for name, expected in references(labelled(pool(self.tables)), self.test):
            yield from _summary(name, [_ScoredFit(self._scores(expected))], 1)

    def _fit(
        self, learner: Protocol, oracles: Sequence[Oracle], budget: Budget, shared: bool = False
    ) -> _ScoredFit:
        model, test = learner.fit(oracles, budget.epsilon, budget.delta, shared=shared), self.test
        expected = model.hypothesis.expected(test.schema, test.columns, test.size)
        return _ScoredFit(self._scores(expected), model.rounds, model.bits)

    def _scores(self, expected: Floats) -> dict[str, float]:
        return scores(self.test.schema, targets(self.test), expected)


def _summary(
    name: str,
    runs: Sequence[_ScoredFit],
    sites: int,
    budget: Budget | None = None,
    privacy: str = "none",
) -> Iterator[Result]:
    sent = [(run.rounds, run.bits) for run in runs if run.rounds is not None]
    rounds, bits = np.mean(np.array(sent), axis=0).tolist() if sent else (None, None)
    for metric in runs[0].scores:
        values = [run.scores[metric] for run in runs]
        yield Result(
            protocol=name,
            privacy=privacy,
            epsilon=float(budget.epsilon) if budget else None,
            delta=float(budget.delta) if budget else None,
            sites=sites,
            metric=metric,
            mean=float(np.mean(values)),
            sd=float(np.std(values, ddof=1)) if len(values) > 1 else 0.0,
            rounds=rounds,
            bits=bits,
        )
