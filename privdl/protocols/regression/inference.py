"""A formula's fit from its first histograms to its table of coefficients."""

from dataclasses import replace
from typing import Any

import numpy as np

from privdl.core.work import Work
from privdl.errors import InputError
from privdl.protocols.model import Hypothesis
from privdl.protocols.regression.families import Family, Poisson
from privdl.protocols.regression.hazards import EfronBaseline, SmoothBaseline
from privdl.protocols.regression.intervals import Inference, exact_intervals, noisy_intervals
from privdl.protocols.regression.likelihoods import Likelihood
from privdl.protocols.regression.marginals import Marginals, find_marginals
from privdl.protocols.regression.regressors import Regressors
from privdl.protocols.regression.scoring import Scoring
from privdl.protocols.regression.summary import tabulated
from privdl.protocols.regression.survey import is_exact
from privdl.protocols.regression.tuning import Tuning
from privdl.queries import Add, Bins, Fill, Lookup, Plan, Scalar, Sum
from privdl.queries.formulas import Formula
from privdl.queries.guarantee import rows_per_person
from privdl.queries.terms import Factor, Number, Term, Variable

MAX_TERMS = 120  # With a term for each missing value there may be twice as many.
_COVERED = "95% intervals cover sampling error (robust, HC0) and any privacy noise."
_REPEATED = "A person may have {} rows, so the sampling variance is taken that many times."
_OPEN = (
    "An interval has no bound where the rows or the noise leave its term open: a level may be "
    "rare, terms may repeat one another, or the classes may be separated."
)


def check_size(terms: int) -> None:
    if terms > MAX_TERMS:
        raise InputError(
            f"A fit with a formula or intervals takes at most {MAX_TERMS} coefficients, and this "
            f"has {terms:,}. Drop terms, or merge categories."
        )


def most_work(formula: Formula) -> Work:
    """At least that of a fit's largest query."""
    size = formula.size + len(formula.covariates) * (not formula.text)
    parts = sum(
        len(regressor.walk()) + 6 for term in formula.terms for regressor in term.regressors()
    )
    own = len(formula.complete.walk())
    passes = size * (size + 12) + 6 * parts + (80 if formula.time else 6) * (own + 8)
    size = max(size, 33 * bool(formula.time))
    return Work(
        passes + 1500 * bool(formula.time), 2 * size, size * (size + 3) // 2 + 48 * (size + 2)
    )


def fit_formula(
    plan: Plan, formula: Formula, family: type[Family], tuning: Tuning, intervals: bool
) -> Hypothesis:
    scoring = _prepare(plan, formula, family, tuning)
    regressors, likelihood, exact = scoring.regressors, scoring.likelihood, is_exact(plan)
    if intervals:
        found = exact_intervals(scoring) if exact else noisy_intervals(scoring)
    else:
        beta = scoring.run_exactly().beta if exact else scoring.shrunk()
        found = Inference(beta, [{}] * regressors.size)
    coefficients = (regressors.to_columns @ found.beta).tolist()
    named = zip(regressors.names, coefficients, found.lines, strict=True)
    lines: list[dict[str, Any]] = [{"term": name, "coef": b, **more} for name, b, more in named]
    beta, facts = found.beta.copy(), {"rows": f"{'about ' * (not exact)}{likelihood.rows:,.0f}"}
    if formula.time:  # The intercept belongs to the baseline.
        lines, beta[0] = lines[1:], 0
        facts["events"] = f"{'about ' * (not exact)}{likelihood.total_weight:,.0f}"
    score = regressors.predictor(beta, filled=True)
    if formula.offset:
        score = Add((score, Fill(formula.offset.value, likelihood.mean_offset)))
    unbounded = intervals and any(None in (line["low"], line["high"]) for line in lines)
    for line in lines:
        if intervals and line["low"] is None and line["high"] is None:
            line["note"] = "not determined" if exact else "hidden by noise"
    repeats = rows_per_person(grant for _, grant in plan.members)
    covered = [_COVERED, *[_REPEATED.format(repeats)] * (repeats > 1)]
    factors = [v for v in formula.covariates if isinstance(v, Factor)]
    return tabulated(
        "cox" if formula.time else family.name,
        family.link,
        score,
        lines,
        [*formula.notes, *covered * intervals, *[_OPEN] * unbounded],
        formula=formula.text,
        outcome=formula.outcome.name
        if isinstance(formula.outcome, Number)
        else _event(formula.outcome),
        **facts,
        references=", ".join(f"{f.name}[{f.levels[f.reference]}]" for f in factors),
        intercept=regressors.intercept and not formula.time,
    )


def _event(factor: Factor) -> str:
    return f"{factor.name}[{factor.levels[1 - factor.reference]}]"


def _prepare(plan: Plan, formula: Formula, family: type[Family], tuning: Tuning) -> Scoring:
    """Locate the variables, and set up the fit."""
    keep_missing = not formula.text
    where = formula.outcome.present if keep_missing else formula.complete
    outcome, offset = formula.outcome, formula.offset
    others = [v for v in (formula.time or outcome, offset) if v is not None]
    variables = list(dict.fromkeys([*others, *formula.covariates]))
    found = find_marginals(plan, variables, where, tuning.marginals[plan.norm - 1])
    drawn, terms = found.stand_ins(), formula.terms
    if keep_missing:
        terms = _with_missing(plan, formula, found, drawn)
    regressors = Regressors(
        terms, plan.schema, drawn, max((h.stray for h in found.histograms.values()), default=0)
    )
    shift = (offset.value, _mean_offset(family, drawn[offset])) if offset else (None, 0.0)
    value = outcome.value if isinstance(outcome, Number) else indicator(outcome)
    if formula.time:
        kind = EfronBaseline if is_exact(plan) else SmoothBaseline
        cox = kind(Poisson(1, 1), value, where, found.rows, tuning, *shift)
        cox.begin(plan, formula.time, drawn[formula.time])
        return Scoring(plan, cox, regressors)
    if isinstance(outcome, Factor):
        rate = float(1 - found.shares[outcome][outcome.reference])
        centre, scale, ends = rate, max(rate * (1 - rate), 1e-4) ** 0.5, (0.0, 1.0)
    else:
        # Rows that the noise hides could still hold a mean of about this size.
        hidden = found.sd / found.rows * (family is Poisson)
        centre, ends = float(drawn[outcome].mean()) + hidden, (outcome.low, outcome.high)
        scale = max(float(drawn[outcome].std()), hidden**0.5, 1e-6 * (outcome.high - outcome.low))
    likelihood = Likelihood(
        family(centre, scale), value, where, found.rows, tuning, *shift, outcome_range=ends
    )
    return Scoring(plan, likelihood, regressors)


def indicator(factor: Factor) -> Scalar:
    """0 at the reference level, and 1 at the other."""
    return Lookup(factor.cells, (*(float(i != factor.reference) for i in range(2)), None))


def _mean_offset(family: type[Family], offsets: np.ndarray) -> float:
    """The constant that would give the same mean outcome."""
    if family.link != "log":
        return float(offsets.mean())
    return float(offsets.max() + np.log(np.exp(offsets - offsets.max()).mean()))


def _with_missing(
    plan: Plan, formula: Formula, found: Marginals, drawn: dict[Variable, np.ndarray]
) -> tuple[Term, ...]:
    """The terms, with missing numbers at their mean and a term wherever many values are missing."""
    terms = []
    for term in formula.terms:
        lacking = bool(term.variables) and found.missing[term.variables[0]] > 0
        match term.variables:
            case [Factor() as factor] if lacking:
                terms.append(replace(term, levels=((*term.levels[0], len(factor.levels)),)))
            case [Number() as number]:
                mean = float(drawn[number].mean())
                if lacking and is_exact(plan):
                    query = Sum((number.value, number.present), where=formula.outcome.present)
                    total, count = plan.ask(query, 1e-4).values
                    mean = float(total / count) if count else mean
                filled = replace(number, value=Fill(number.value, mean))
                drawn[filled] = drawn[number]
                terms.append(Term((filled,)))
                if lacking:
                    gap = Factor(number.name, Bins(number.value, ()), (number.name,))
                    rng = np.random.default_rng(len(terms))
                    drawn[gap] = 1.0 * (rng.random(len(drawn[number])) < found.missing[number])
                    terms.append(Term((gap,), ((1,),)))
            case _:
                terms.append(term)
    return tuple(terms)
