"""Coefficients in the columns' own units, as a hypothesis with a table for people to read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from privdl.core.expressions import Floats
from privdl.errors import InputError
from privdl.protocols.model import Hypothesis, Model
from privdl.protocols.regression.problem import Problem
from privdl.queries import Clip, Scalar
from privdl.queries.guarantee import rows_per_person

RATIOS = {"logistic": "odds_ratio", "poisson": "rate_ratio", "cox": "hazard_ratio"}
_HEADINGS = {
    "coef": "coef",
    "se": "std err",
    "z": "z",
    "p": "P>|z|",
    "low": "[0.025",
    "high": "0.975]",
    **{key: key.replace("_", " ") for key in RATIOS.values()},
    "ratio_low": "[0.025",
    "ratio_high": "0.975]",
}
_MODELS = {
    "linear": "linear regression",
    "logistic": "logistic regression",
    "poisson": "Poisson regression",
    "cox": "Cox proportional hazards regression",
}
_CAP = 1.0  # Times noise^−¼, in standard deviations of the outcome above its mean.
_CAPPED = "Predictions are capped at {:.3g}, since the noise leaves larger ones in doubt."
Line = dict[str, Any]  # Of the table. None stands for infinity, which JSON lacks.


def hypothesis(
    problem: Problem, beta: Floats, notes: Sequence[str] = (), noise: float = 0.0
) -> Hypothesis:
    """A fit without intervals. `noise` is the variance that noise gave to its predictor."""
    family, design = problem.family, problem.design
    lines = design.coefficients(beta)
    score = family.prediction(design.predictor(beta))
    if noise and family.link == "log":
        # Rows far out in a long tail were all but left out, and exp would magnify any error there.
        most = math.exp(family.baseline) + family.scale * max(_CAP / noise**0.25, 3)
        score, notes = Clip(score, -700, math.log(most)), [*notes, _CAPPED.format(most)]
    return tabulated(family.name, family.link, score, lines, notes, intercept=design.intercept)


def tabulated(
    family: str, link: Any, score: Scalar, lines: list[Line], notes: Sequence[str], **facts: Any
) -> Hypothesis:
    """`facts` go into the details, and those that are text also head the table."""
    if family in RATIOS:
        lines = [line | _ratios(RATIOS[family], line) for line in lines]
    said = {"family": family} | {k: v for k, v in facts.items() if isinstance(v, str) and v}
    heading = [f"{key.capitalize()}: {value}" for key, value in said.items()]
    return Hypothesis(
        link=link,
        scores=(score,),
        text="\n".join([*heading, *_table(lines), *notes]),
        details={"family": family, **facts, "coefficients": lines, "notes": list(notes)},
    )


def methods(model: Model) -> str:
    """What a paper's methods section should say of a regression, its guarantee included."""
    details, guarantee = model.hypothesis.details, model.guarantee
    if "coefficients" not in details:
        raise InputError(f"Only a regression has a methods sentence, and this is {model.protocol}.")
    name, formula = _MODELS.get(details["family"], "phase retrieval"), details.get("formula")
    what = f"({formula}, on complete cases)" if formula else f"of {model.table.target}"
    count = len(guarantee.sites)
    text = f"We fitted a {name} {what} to the rows of {count} site{'s' * (count > 1)}"
    text += f" for which {model.cohort}" if model.cohort else ""
    text += f", less a random {100 * model.holdout:.3g}% held out" if model.holdout else ""
    if guarantee.private:
        text += f". The fit is private: it spent {guarantee}."
    else:
        text += ". The fit is not private: the sites were exact or simulated."
    if "se" not in details["coefficients"][0]:
        return f"{text} The coefficients have no intervals, and any noise shrinks them toward 0."
    text += (
        " The 95% confidence intervals allow for sampling error, by a robust (sandwich) variance, "
        "and for any noise that was added for privacy."
    )
    if (repeats := rows_per_person(guarantee.sites)) > 1:
        text += f" That variance was multiplied by {repeats}, the most rows used for one person."
    return text


def _ratios(name: str, line: Line) -> Line:
    def exp(value: float | None) -> float | None:
        return math.exp(value) if value is not None and value < 700 else None

    if "low" not in line:
        return {}
    low = 0.0 if line["low"] is None else exp(line["low"])
    return {name: exp(line["coef"]), "ratio_low": low, "ratio_high": exp(line["high"])}


def _table(lines: Sequence[Line]) -> list[str]:
    keys = [key for key in _HEADINGS if any(key in line for line in lines)]
    cells = [["", *(_HEADINGS[key] for key in keys), ""]]
    cells += [
        [line["term"], *(_cell(key, line) for key in keys), line.get("note", "")] for line in lines
    ]
    name, *widths, _ = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([term.ljust(name), *map(str.rjust, rest, widths), note]).rstrip()
        for term, *rest, note in cells
    ]


def _cell(key: str, line: Mapping[str, Any]) -> str:
    if "ratio" in key and line["term"] == "Intercept":
        return ""
    if (value := line[key]) is None:
        return "-inf" if key == "low" else "inf"
    if key == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return format(value, ".2f" if key == "z" else "#.4g").removesuffix(".")
