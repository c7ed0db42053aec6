"""A learned model: versioned JSON that records its guarantee and predicts without any site."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr, model_validator

from privdl.core.expressions import Floats
from privdl.core.rows import blocks
from privdl.core.schema import Strict
from privdl.errors import InputError
from privdl.ingest.parsing import parse
from privdl.protocols.recodes import Reading, SiteSpellings, spellings_for
from privdl.protocols.shapes import effects_frame
from privdl.protocols.targets import classes_of
from privdl.queries import Add, Scalar, Schema
from privdl.queries.guarantee import Guarantee
from privdl.results import SavedResult

# Not SciPy's, since loading it would double the time of a small `predict`.
_INVERSE_LINKS: dict[str, Any] = {
    "identity": np.asarray,
    "logit": lambda score: 1 / (1 + np.exp(-score)),
    "log": np.exp,
}


class Hypothesis(Strict):
    """Scores, in the query language, and the link that turns them into a prediction.

    With a binary target, the one score gives the positive class's probability. `softmax` takes a
    score for each class. As the scores are expressions, a site can evaluate them on its own rows.

    Parameters
    ----------
    link : {"identity", "logit", "log", "softmax"}
    scores : tuple of Scalar
    text : str
        The hypothesis for people to read, where it has such a form.
    details : dict
        The protocol's own findings, as JSON.

    Examples
    --------
    >>> from privdl.protocols import Hypothesis
    >>> from privdl.queries import Column
    >>> Hypothesis(link="identity", scores=(Column("age"),)).columns
    ['age']
    """

    link: Literal["identity", "logit", "log", "softmax"]
    scores: tuple[Scalar, ...] = Field(min_length=1)
    text: str = ""
    details: dict[str, Any] = Field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """The columns that the scores read."""
        parts = Add(self.scores).walk()
        return list(dict.fromkeys(part.column for part in parts if hasattr(part, "column")))

    def expected(self, schema: Schema, columns: Mapping[str, NDArray[Any]], size: int) -> Floats:
        """For parsed rows: each class's probability, a line a row, or the expected number."""
        with np.errstate(all="ignore"):
            parts = [
                [s.values(rows) for s in self.scores] for rows in blocks(schema, columns, size)
            ]
            scores = np.concatenate(parts, axis=1)
            if self.link == "softmax":
                odds = np.exp(scores - scores.max(axis=0))
                return (odds / odds.sum(axis=0)).T
            mean = _INVERSE_LINKS[self.link](scores[0])
        if classes_of(schema):
            return np.column_stack([1 - mean, mean]).clip(0, 1)
        return mean.clip(*schema.numeric(str(schema.target)).range)


class Model(SavedResult):
    """A fitted model. It holds only noisy answers and public facts, so it can be shared.

    `Protocol.fit` returns one, an estimator keeps one as `model_`, and `Model.read` opens one.

    Attributes
    ----------
    protocol : str
        The learner's name. `settings` has the rest of how it was fitted.
    table : Schema
        The target, and the columns that the fit could use.
    hypothesis : Hypothesis
        What predicts.
    cohort : str
        The fit's `where`, in words.
    guarantee : Guarantee
        What each site was charged, with its receipt.
    rounds, bits : int
        What the fit sent.

    Examples
    --------
    >>> import privdl
    >>> data = privdl.planted.conjunction(1000, bits=4, literals=2)
    >>> site = privdl.ExactSite(data.train, data.schema)
    >>> privdl.ConjunctionClassifier(epsilon=1).fit(site).save("model.json")
    >>> model = privdl.Model.read("model.json")
    >>> model.to_dict()["protocol"], data.error(model)
    ('conjunction', 0.0)
    """

    format: Literal["privdl-model"] = "privdl-model"
    version: Literal[1, 2] = 2  # Version 2 only adds keys and kinds of node.
    protocol: str
    settings: dict[str, Any]
    table: Schema
    hypothesis: Hypothesis
    holdout: float = Field(default=0.0, ge=0, lt=1)  # The fraction of rows that the fit left alone.
    cohort: str = ""
    guarantee: Guarantee
    rounds: int
    bits: int
    recoded: tuple[str, ...] | None = None  # As for `Oracle.recoded`, over all its sites.
    _spellings: SiteSpellings = PrivateAttr(SiteSpellings())

    @model_validator(mode="after")
    def _fits_schema(self) -> Self:
        scores, classes = self.hypothesis.scores, len(self.classes)
        Add(scores).validate(self.table)
        softmax = self.hypothesis.link == "softmax"
        if len(scores) != (classes if softmax else 1) or (not softmax and classes not in (0, 2)):
            raise ValueError("the scores do not fit the target")
        return self

    @property
    def classes(self) -> tuple[object, ...]:
        """The target's categories, in the order of `predict_proba`; none if it holds numbers."""
        return classes_of(self.table)

    def predict(self, frame: Any, schema: Schema | None = None) -> NDArray[Any]:
        """The likeliest class, or the expected number, for each row of a DataFrame.

        A saved model holds no `recode` or date `format`, so if its sites had any, it refuses cells
        that may need one. Give the `schema` that has them, or the model's `table` if none do.
        """
        return self.decide(self._expected(frame, schema))

    def predict_proba(self, frame: Any, schema: Schema | None = None) -> Floats:
        """Each class's probability, for each row of a DataFrame. `schema` is as for `predict`."""
        if not self.classes:
            raise InputError(f"{self.table.target!r} holds numbers. Use predict.")
        return self._expected(frame, schema)

    def reading(self, schema: Schema | None = None) -> Reading:
        """How to parse new rows: with the recodes of `schema`, or else with the sites' if known."""
        spellings = spellings_for(self.table, schema) if schema else self._spellings.known
        if self.recoded is None:
            return Reading.of(self.table, spellings or {}, ())
        read = self.table.sources(self.hypothesis.columns)
        return Reading.of(self.table, spellings, [name for name in self.recoded if name in read])

    def decide(self, expected: Floats) -> NDArray[Any]:
        """Predictions from the output of `Hypothesis.expected`."""
        return as_labels(self.classes)[expected.argmax(axis=1)] if self.classes else expected

    def to_dict(self) -> dict[str, Any]:
        """What was learned and what it cost, as JSON values. `save` keeps the whole model."""
        facts = self.model_dump(mode="json", include={"protocol", "guarantee", "rounds", "bits"})
        if coefficients := self.hypothesis.details.get("coefficients"):
            facts["coefficients"] = [dict(line) for line in coefficients]
        return {"text": self.hypothesis.text} | facts

    def records(self) -> list[dict[str, Any]]:
        return self.to_frame().to_dict("records")

    def to_frame(self) -> Any:
        """A line for each coefficient, each cell of each effect, or else of the model's text."""
        import pandas as pd

        details = self.hypothesis.details
        if "coefficients" in details:
            lines = pd.DataFrame(details["coefficients"])
            # JSON has no infinity, so null stands for it.
            ends = {key: -np.inf if key == "low" else np.inf for key in lines if key != "term"}
            return lines.fillna(ends | {"note": ""}).infer_objects()
        if "shapes" not in details:
            return pd.DataFrame({"text": self.hypothesis.text.splitlines()})
        return effects_frame(details, self.table)

    def _expected(self, frame: Any, schema: Schema | None) -> Floats:
        reading = self.reading(schema)
        parsed = parse(frame, reading.schema, self.hypothesis.columns)
        reading.check(parsed.tallies, "predict")
        return self.hypothesis.expected(self.table, parsed.columns, parsed.size)

    def __str__(self) -> str:
        cohort = f", where {self.cohort}" if self.cohort else ""
        heading = f"{self.protocol} model of {self.table.target}{cohort}: {self.guarantee}"
        return f"{heading}\n{self.hypothesis.text}".strip()


def as_labels(classes: tuple[object, ...]) -> NDArray[Any]:
    """Categories as an array, without turning numbers into text where the two are mixed."""
    return np.array(classes, dtype=object if len(set(map(type, classes))) > 1 else None)
