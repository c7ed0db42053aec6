"""How good a model is on the sites' held-back rows, from one charged query."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from privdl.core.budget import Amount
from privdl.core.expressions import Floats
from privdl.errors import InputError
from privdl.protocols.binning import onto_simplex
from privdl.protocols.model import Hypothesis, Model
from privdl.protocols.targets import target_of
from privdl.queries import (
    Add,
    All,
    Apply,
    Between,
    Bins,
    Categories,
    Clip,
    Column,
    Constant,
    Counts,
    Cross,
    Draw,
    FirstMatch,
    Lookup,
    Multiply,
    Not,
    Query,
    Scalar,
    Sum,
)
from privdl.queries.federation import Sites, federation
from privdl.queries.filters import Where, condition
from privdl.queries.guarantee import Guarantee
from privdl.queries.plan import Epsilon
from privdl.queries.spending import Spending, ask_once, delivering
from privdl.results import BaseResult

MAX_BINS = 1_000
MAX_CLASSES = 12  # Finding the likeliest class takes a comparison for each pair.
_DRAWS = 200  # Of simulated noise, to see how far it moves each metric.


@dataclass(frozen=True, repr=False)
class Evaluation(BaseResult):
    """Noisy metrics. Each sd is the noise's alone, and leaves out the sampling of the rows.

    Attributes
    ----------
    metrics, sds : dict
        By name. Indexing the result gives a metric too.
    calibration : list of dict
        For each bin of the predicted probability that clearly holds rows: its ends, rows and
        observed rate.
    guarantee : Guarantee
        What was spent.
    """

    metrics: dict[str, float]
    sds: dict[str, float]
    calibration: list[dict[str, float]]
    guarantee: Guarantee

    def __getitem__(self, metric: str) -> float:
        return self.metrics[metric]

    def records(self) -> list[dict[str, Any]]:
        """A line for each metric, with its sd."""
        return [{"metric": k, "value": v, "sd": self.sds[k]} for k, v in self.metrics.items()]

    def to_dict(self) -> dict[str, Any]:
        """The metrics by name, with `sd`, `calibration` and `guarantee`, as JSON values."""
        rest = {"sd": self.sds, "calibration": self.calibration}
        return {**self.metrics, **rest, "guarantee": self.guarantee.model_dump(mode="json")}

    def __repr__(self) -> str:
        return "\n".join("{metric}: {value:.5g} ± {sd:.2g}".format(**r) for r in self.records())


@delivering
def evaluate(
    model: Any,
    sites: Sites,
    *,
    rows: Literal["held-back", "all"] = "held-back",
    where: Where = None,
    bins: int | None = None,
    epsilon: Epsilon | None = None,
    delta: Amount = 0,
    share: float | None = None,
    shared: bool = False,
    analyst: str = "",
    purpose: str = "",
    resume: str | None = None,
) -> Evaluation:
    """Score a model on the sites' rows. It is charged.

    Parameters
    ----------
    model : Model, or a fitted estimator
    sites : Site, list of Site, or Study
    rows : {"held-back", "all"}
        Those that ``fit(holdout=...)`` kept back, or all at sites that took no part in the fit.
    where : dict, str or list of str, optional
        Filters that choose among those rows.
    bins : int, default 20
        Of the predicted probability. Accuracy, AUC and calibration come from counts in them.
        Each prediction counts as its bin's centre, which can move `calibration_error` by up to
        0.8 / `bins`.
    epsilon, delta, share, shared, analyst, purpose, resume
        As for `privdl.count`.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> import privdl
    >>> data = privdl.planted.conjunction(1000, bits=4, literals=2)
    >>> site = privdl.ExactSite(data.train, data.schema)
    >>> model = privdl.ConjunctionClassifier(epsilon=1).fit(site, holdout=0.2)
    >>> round(privdl.evaluate(model, site, epsilon=1)["accuracy"], 2)
    1.0
    """
    model, sites = getattr(model, "model_", model), federation(sites)
    if not isinstance(model, Model):
        raise InputError("Give a privdl.Model, or an estimator that has been fitted.")
    schema, read = sites.schema, [target_of(model.table), *model.hypothesis.columns]
    if read[0] not in schema.columns:
        raise InputError(f"Only a model of the sites' columns can be scored, not of {read[0]!r}.")
    if differ := [name for name in read if schema.columns.get(name) != model.table[name]]:
        raise InputError(f"The sites' schema and the model's differ in {differ[0]!r}.")
    if rows not in ("held-back", "all"):
        raise InputError(f"rows must be 'held-back' or 'all', not {rows!r}.")
    if rows == "held-back" and not model.holdout:
        raise InputError(
            "This model held back no rows. Fit it with holdout=0.2 (--holdout 0.2), or score "
            "sites that it has not seen with rows='all' (--all-rows)."
        )
    for site in sites if rows == "held-back" else ():
        namesakes = [each for each in model.guarantee.sites if each.site == site.name]
        if (ledgers := {each.ledger for each in namesakes} - {""}) and site.identity not in ledgers:
            raise InputError(
                f"This {site.name} is not the site that the model was fitted on, and holds back "
                "other rows. Use that site or, if these rows are new to it, rows='all'."
            )
        then = {each.schema_version for each in namesakes}
        # Without a person column, the hold-out follows from each row's parsed values.
        if then and site.schema_version not in then and not site.privacy_facts.get("person"):
            raise InputError(
                f"{site.name} has changed its schema since this model was fitted, and so cannot "
                "tell which rows were held back. Fit the model again."
            )
    if bins is not None and not model.classes:
        raise InputError("bins divide a predicted probability, and this model predicts a number.")
    bins = 20 if bins is None else bins
    if not isinstance(bins, int) or not 2 <= bins <= MAX_BINS or bins % 2:
        raise InputError(f"bins must be an even number from 2 to {MAX_BINS:,}, not {bins!r}.")
    held = Not(Between(Draw(), model.holdout)) if rows == "held-back" else None
    kept = All(tuple(part for part in (held, condition(where, schema)) if part is not None))
    scorer = _Probabilities(model, bins) if model.classes else _Errors(model)
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    answer, guarantee = ask_once(sites, scorer.query(kept), "evaluate", spending)
    # The noise's distribution is public, so simulating it again tells nothing about the rows.
    again = np.random.default_rng(0).normal(answer.values, answer.sd, (_DRAWS, len(answer.values)))
    metrics, others = scorer.metrics(answer.values), [*map(scorer.metrics, again)]
    sds = {name: float(np.std([other[name] for other in others])) for name in metrics}
    return Evaluation(metrics, sds, scorer.calibration(answer.values, answer.sd), guarantee)


@dataclass(frozen=True)
class _Probabilities:
    """Counts of events in bins of their predicted probability.

    With two classes the event is the positive class. With more, it is that the likeliest class is
    the true one, and AUC, which would need a histogram for each class, is left out.
    """

    model: Model
    bins: int

    @property
    def _marks(self) -> Floats:
        """The bins' ends and centres in turn. They are finer near 0 and 1, and ½ is an end."""
        return (1 + np.sin(np.linspace(-1, 1, 2 * self.bins + 1) * np.pi / 2)) / 2

    def query(self, where: Scalar) -> Query:
        hypothesis, label = self.model.hypothesis, Categories(target_of(self.model.table))
        count = len(self.model.classes)
        if count > MAX_CLASSES:
            raise InputError(f"A model may have at most {MAX_CLASSES} classes to be evaluated.")
        truth = Lookup(label, (*map(float, range(count)), None))
        chance, event = _expected(hypothesis), Between(truth, 1, 1)
        if count > 2:
            best = hypothesis.scores
            gaps = [[Add((b, Apply("negative", a))) for b in best if b is not a] for a in best]
            winner = FirstMatch(tuple(All(tuple(map(Not, line))) for line in gaps[:-1]))
            guess = Lookup(winner, tuple(map(float, range(count))))
            event = Between(Add((truth, Apply("negative", guess))), 0, 0)
            chances = [
                Multiply(
                    (
                        Between(guess, i, i),
                        Apply("reciprocal", Add((Constant(1), *(Apply("exp", g) for g in line)))),
                    )
                )
                for i, line in enumerate(gaps)
            ]
            chance = Add(tuple(chances))
        # A probability of exactly ½ predicts the first class.
        edges = np.nextafter(self._marks[2:-1:2].round(12), 1)
        cells = Cross((FirstMatch((Not(event),)), Bins(chance, tuple(edges))))
        return Counts((cells,), All((where, Between(truth))))

    def _counts(self, values: Floats) -> Floats:
        return values.reshape(2, -1)[:, :-1]

    def metrics(self, values: Floats) -> dict[str, float]:
        counts = self._counts(values)
        rows, centres = max(float(counts.sum()), 1.0), self._marks[1::2]
        (no, yes), half = counts / rows, self.bins // 2
        found = {"accuracy": yes.sum()}
        if len(self.model.classes) == 2:
            # Counts below 0 stay as they are here: clipping them would pull AUC toward ½.
            found = {"auc": _auc(no, yes), "accuracy": no[:half].sum() + yes[half:].sum()}
        no, yes = onto_simplex(counts.ravel() / rows).reshape(2, -1)
        found["calibration_error"] = abs(yes - centres * (no + yes)).sum()
        return {name: float(np.clip(value, 0, 1)) for name, value in found.items()} | {"rows": rows}

    def calibration(self, values: Floats, sd: float) -> list[dict[str, float]]:
        """The bins that clearly hold rows. Noise alone gives the others any observed rate."""
        no, yes = self._counts(values).clip(min=0).tolist()
        ends = self._marks[::2].tolist()
        return [
            {"from": ends[i], "to": ends[i + 1], "rows": a + b, "observed": b / (a + b)}
            for i, (a, b) in enumerate(zip(no, yes, strict=True))
            if a + b > 4.5 * sd
        ]


@dataclass(frozen=True)
class _Errors:
    """The total of the squared error, as a fraction of the most that the range allows."""

    model: Model

    @property
    def _range(self) -> tuple[float, float]:
        return self.model.table.numeric(target_of(self.model.table)).range

    def query(self, where: Scalar) -> Query:
        low, high = self._range
        target = Column(target_of(self.model.table))
        error = Add((Clip(_expected(self.model.hypothesis), low, high), Apply("negative", target)))
        scaled = Multiply((error, Constant(1 / (high - low))))
        square = Multiply((scaled, scaled))
        # The two add up to 1, so the row count comes at no further cost.
        return Sum((square, Add((Constant(1), Apply("negative", square)))), bound=1.0, where=where)

    def metrics(self, values: Floats) -> dict[str, float]:
        (low, high), rows = self._range, max(float(values.sum()), 1.0)
        return {"rmse": (high - low) * float(np.clip(values[0] / rows, 0, 1)) ** 0.5, "rows": rows}

    def calibration(self, values: Floats, sd: float) -> list[dict[str, float]]:
        return []


def _expected(hypothesis: Hypothesis) -> Scalar:
    """The expected number, or the second class's probability if there are two."""
    first = hypothesis.scores[0]
    if hypothesis.link == "softmax":
        return Apply("sigmoid", Add((hypothesis.scores[1], Apply("negative", first))))
    if hypothesis.link == "identity":
        return first
    return Apply("sigmoid" if hypothesis.link == "logit" else "exp", first)


def _auc(no: Floats, yes: Floats) -> float:
    """The chance that a positive row is in a higher bin than a negative one, with ties halved."""
    if min(no.sum(), yes.sum()) <= 0:
        return 0.5
    return float(yes @ (np.cumsum(no) - no / 2) / (no.sum() * yes.sum()))
