"""What a site protects, and the noise that follows for a query from public facts alone."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, TypeAdapter, model_validator

from privdl.core.answers import Noise
from privdl.core.budget import SLACK, Budget, Charge, NoiseKind
from privdl.core.kinds import KINDS
from privdl.core.local import LocalStep, encodings
from privdl.core.query import Counts, Lattice, Query
from privdl.core.schema import Schema, Strict
from privdl.core.step import CentralStep, Step
from privdl.errors import InputError, validating
from privdl_mechanisms.discrete import MECHANISMS
from privdl_mechanisms.local import LocalRound

_ONLY_NOISE = "So small a budget buys only noise. Ask with more epsilon."
# With fewer entities or more epsilon, sampling the entities loses more than dividing epsilon.
MIN_ENTITIES_TO_DIVIDE, MAX_EPSILON_TO_DIVIDE = 500, 8


class _Notion(Strict):
    person: Annotated[str, Field(min_length=1)] | None = None  # The column of whose row it is.

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def protects(self) -> str: ...

    @property
    @abstractmethod
    def assumptions(self) -> list[str]: ...

    @abstractmethod
    def settled(self, budget: Budget, rows: int, people: int) -> Self:
        """This notion with the facts that it makes public about a table."""

    @abstractmethod
    def _step(self, schema: Schema, charge: Charge, query: Query, share: Fraction) -> Step: ...

    @property
    def facts(self) -> dict[str, Any]:
        """What ledgers and models record: the fields, and in words what they mean."""
        words = {"title": self.title, "protects": self.protects, "assumptions": self.assumptions}
        return self.model_dump(mode="json", exclude_none=True) | words

    def rule(self, composition: str) -> str:
        """The admission rule for a ledger whose custodian asks for `composition`."""
        if composition not in ("sum", "tight"):
            raise InputError(f"composition must be sum or tight, not {composition!r}.")
        return composition

    def terms(self, wanted: Budget, noise: NoiseKind, steps: int) -> tuple[NoiseKind, int]:
        """A plan's noise, and the entities that its steps divide (0 if they divide its budget)."""
        return noise, 0

    def noise_name(self, noise: NoiseKind) -> str:
        """What people are told of a plan that is charged as `noise`."""
        return noise

    def step(self, schema: Schema, charge: Charge, query: Query, share: float) -> Step:
        """How `query` is answered for `share` of a plan."""
        step = self._priced(schema, charge, query, share)
        _check_cost(charge, Fraction(share))
        return step

    def noise(self, schema: Schema, charge: Charge, query: Query, share: float) -> Noise:
        return self._priced(schema, charge, query, share).noise

    def _priced(self, schema: Schema, charge: Charge, query: Query, share: float) -> Step:
        if not 0 < share <= 1:
            raise InputError(f"A share must be above 0 and at most 1, not {share}.")
        # Sites in one process are asked the same query in turn, mostly on the same terms.
        terms = self, schema, charge, share
        known, step = vars(query).get("_priced", (None, None))
        if known != terms:
            query.validate(schema)
            step = self._step(schema, charge, query, Fraction(share))
            vars(query)["_priced"] = terms, step
        return cast(Step, step)


class ExampleLevel(_Notion):
    """Differential privacy for each row or, with `person` and `max_rows`, for each person.

    Parameters
    ----------
    neighbours : "add-remove" or "replace-one"
        How two neighbouring tables differ. Under "replace-one" the number of rows is public.
    person : str, optional
        The column that says whose row it is. Neighbours then differ by all of one person's rows.
    max_rows : int, optional
        The most rows that are kept of each person. Noise grows in proportion.

    Notes
    -----
    One row moves a query's integer totals by at most the lattice's bound B (`sums`). Replacing a
    row moves them by at most the diameter of the set of rows' vectors: 2·B in general, B for one
    number that is never negative, and two cells for each histogram. Which `max_rows` rows a person
    keeps depends on nobody else's (`people`), so a person moves them by at most `max_rows`·B. The
    mechanism is calibrated to that sensitivity, so a step costs at most its share of the plan. The
    ledger keeps the steps' epsilons, or their mu², within the plan's, and under such a cap adaptive
    steps are as private as one step at the cap. `privacy_filters` then admits the plans.

    Examples
    --------
    >>> from privdl import ExampleLevel
    >>> ExampleLevel(person="patient_id", max_rows=5).title
    'person-level differential privacy, add-remove neighbours'
    """

    notion: Literal["example"] = "example"
    neighbours: Literal["add-remove", "replace-one"] = "add-remove"
    max_rows: Annotated[int, Field(ge=1, le=100_000)] | None = None
    rows: int | None = None  # Public under replace-one, and only then.

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if (self.person is None) != (self.max_rows is None):
            raise ValueError("a person column and a cap on each person's rows go together")
        if self.person and self.neighbours == "replace-one":
            raise ValueError("a public row count would expose a person, so use add-remove")
        return self

    @property
    def title(self) -> str:
        level = "person" if self.person else "example"
        return f"{level}-level differential privacy, {self.neighbours} neighbours"

    @property
    def protects(self) -> str:
        if self.person:
            return "Each person: whether any of their rows is in the table, and what those hold."
        if self.neighbours == "replace-one":
            return "What each row holds, but not the number of rows."
        return "Each row: whether it is in the table, and what it holds."

    @property
    def assumptions(self) -> list[str]:
        if self.person:
            return [
                f"All of a person's rows carry the same {self.person!r}.",
                f"At most {self.max_rows} of each person's rows are used.",
            ]
        public = [] if self.rows is None else [f"The number of rows, {self.rows:,}, is public."]
        return ["A person has one row. One with k rows loses up to k times epsilon.", *public]

    def settled(self, budget: Budget, rows: int, people: int) -> Self:
        return self.model_copy(update={"rows": rows if self.neighbours == "replace-one" else None})

    def _step(self, schema: Schema, charge: Charge, query: Query, share: Fraction) -> Step:
        lattice = query.lattice(schema, charge.norm)
        # A person's rows add up to at most max_rows times the bound, by the triangle inequality.
        moved = lattice.add_remove * (self.max_rows or 1)
        sensitivity = lattice.replace_one if self.neighbours == "replace-one" else moved
        return _central(query, lattice, charge, share, sensitivity)


class Local(_Notion):
    """Any two inputs of an entity are neighbours. It is the whole site, a row, or a person.

    Parameters
    ----------
    entity : "site", "row" or "person"
        Who is protected. The number of entities is public.
    person : str, optional
        For the entity "person", the column that says whose row it is.
    randomiser : "auto" or "laplace"
        By default each query gets the randomiser with the least variance.

    Notes
    -----
    The proof is in `privdl.core.local`.

    Examples
    --------
    >>> from privdl import Local
    >>> Local(entity="row").title
    'local differential privacy'
    """

    notion: Literal["local"] = "local"
    neighbours: Literal["any"] = "any"
    entity: Literal["site", "row", "person"] = "site"
    randomiser: Literal["auto", "laplace"] = "auto"
    entities: int = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if (self.entity == "person") != (self.person is not None):
            raise ValueError("the entity 'person' and a person column go together")
        return self

    @property
    def title(self) -> str:
        return "local differential privacy"

    @property
    def protects(self) -> str:
        whom = "The site" if self.entity == "site" else f"Each {self.entity}"
        return f"{whom}: all that it holds. Any other input would give much the same reports."

    @property
    def assumptions(self) -> list[str]:
        return [
            f"The number of entities, {self.entities:,}, and who they are, is public.",
            "Each entity counts as one row: it reports on the mean of its rows.",
        ]

    def settled(self, budget: Budget, rows: int, people: int) -> Self:
        if not (count := {"site": 1, "row": rows, "person": people}[self.entity]):
            raise InputError("A population needs at least one entity.")
        return self.model_copy(update={"entities": count})

    def terms(self, wanted: Budget, noise: NoiseKind, steps: int) -> tuple[NoiseKind, int]:
        enough = self.entities >= MIN_ENTITIES_TO_DIVIDE and wanted.epsilon <= MAX_EPSILON_TO_DIVIDE
        return "laplace", self.entities if enough and steps > 1 else 0

    def noise_name(self, noise: NoiseKind) -> str:
        return "local"

    def _step(self, schema: Schema, charge: Charge, query: Query, share: Fraction) -> Step:
        if charge.entities:
            mechanism = LocalRound.calibrated(charge.epsilon, math.floor(share * self.entities))
        elif charge.epsilon * share >= 1e-9:
            mechanism = LocalRound.calibrated(charge.epsilon * share, None)
        else:
            raise InputError(_ONLY_NOISE)
        options = list(encodings(query, schema, charge.norm, mechanism.epsilon))
        if self.randomiser == "auto":
            options.sort(key=lambda option: option.variance(typical=True))
        reach = 1.0 if isinstance(query, Counts) else query.longest(schema, charge.norm)
        return LocalStep(options[0], mechanism, self.entities, sum(query.widths(schema)), reach)


class Distributional(_Notion):
    """Two samples from the site's distribution give much the same answers (section 10.3).

    Make one with no arguments to allow any query, or with `declaring` to allow only some.

    Notes
    -----
    Take n rows, and a query of d numbers whose rows' vectors have L1 diameter Δ. An L1 distance is
    the largest of 2^d signed sums, and Hoeffding's inequality bounds each.

    Declared queries. For each query of the class Q, two samples' means are within
    β = Δ·√((d·ln 2 + ln(|Q|/delta))/n), except with chance delta/|Q|. Where all are, Laplace noise
    of scale β/epsilon_i makes step i epsilon_i-private. The paper's constant omits d·ln 2, and
    fails for most pairs of samples on 20 cells.

    Adaptive queries. A later query can depend on the sample, so compare each sample with an ideal
    site that adds the same noise to the distribution's true means. Its transcript is independent
    of the samples, so at step i a sample's mean is within β_i/2 of the truth, except with chance
    delta_i, for β_i = Δ·√(2(d·ln 2 + ln(1/delta_i))/n); d lattice units cover the rounding. While
    that holds, the real and ideal chances are within exp(epsilon/2). So it fails with chance at
    most Σ delta_i for the other sample, and exp(epsilon/2)·Σ delta_i for the one that answered.
    Hence delta_i is the step's share of delta/(1 + exp(epsilon/2)). That epsilon is the site's
    whole budget, since any plan's answers can steer another's.

    Examples
    --------
    >>> from privdl import Distributional
    >>> from privdl.queries import Counts
    >>> Distributional.declaring([Counts()]).title
    'distributional privacy for declared queries (Theorem 14)'
    """

    notion: Literal["distributional"] = "distributional"
    neighbours: Literal["resample"] = "resample"
    person: None = None
    declared: tuple[str, ...] = ()  # Digests of the only queries allowed; with none, any is.
    rows: int = Field(default=1, ge=1)
    epsilon: float = 0.0  # The site's whole budget.

    @classmethod
    def declaring(cls, queries: Iterable[Query]) -> "Distributional":
        """Allow only these queries, and so give Theorem 14's guarantee."""
        if not (keys := tuple(sorted({query.key for query in queries}))):
            raise InputError("Declare at least one query.")
        return cls(declared=keys)

    @property
    def title(self) -> str:
        if self.declared:
            return "distributional privacy for declared queries (Theorem 14)"
        return "distributional privacy, the weaker form for adaptive queries"

    @property
    def protects(self) -> str:
        return (
            "The sample, but not its distribution: another sample would give much the same answers."
        )

    @property
    def assumptions(self) -> list[str]:
        over = "the two samples" if self.declared else "the two samples and the noise"
        return [
            f"The {self.rows:,} rows are independent draws from one distribution, and their "
            "number is public.",
            "The analyst knows nothing of the sample but the answers.",
            f"Delta is a chance over {over}. This is not differential privacy.",
        ]

    def settled(self, budget: Budget, rows: int, people: int) -> Self:
        if not (budget.delta and rows):
            raise InputError("Distributional privacy needs some rows, and a budget with delta > 0.")
        return self.model_copy(update={"rows": rows, "epsilon": float(budget.epsilon)})

    def rule(self, composition: str) -> str:
        if composition != "sum":
            raise InputError("Under distributional privacy, epsilons and deltas add: use sum.")
        return "distributional"

    def terms(self, wanted: Budget, noise: NoiseKind, steps: int) -> tuple[NoiseKind, int]:
        return "laplace", 0

    def _step(self, schema: Schema, charge: Charge, query: Query, share: Fraction) -> Step:
        if not charge.delta:
            raise InputError("Distributional privacy needs delta > 0.")
        lattice, width = query.lattice(schema, 1), sum(query.widths(schema))
        # Hoeffding's bound on each of the 2^width signed sums that make up the L1 distance.
        exponent = width * math.log(2) - math.log(charge.delta)
        if not self.declared:
            # Answers make later queries depend on the sample, by a factor up to exp(epsilon / 2).
            exponent += self.epsilon / 2 + math.log1p(math.exp(-self.epsilon / 2))
            exponent = 2 * (exponent - math.log(share))
        elif query.key in self.declared:
            exponent += math.log(len(self.declared))
        else:
            raise InputError("This site answers only the queries that its custodian declared.")
        distance = lattice.replace_one * math.sqrt(exponent * self.rows) * (1 + 1e-12)
        return _central(query, lattice, charge, share, math.ceil(distance) + width)


def _check_cost(charge: Charge, share: Fraction) -> None:
    """Every step is stored and worked on, so none may be nearly free."""
    if charge.total * share < KINDS[charge.noise].least_cost * (1 - 2 * SLACK):
        raise InputError(
            "So small a budget buys only noise: no step may cost under epsilon 1e-6 (or mu² "
            "1e-12). Ask with more epsilon."
        )


def _central(query: Query, lattice: Lattice, charge: Charge, share: Fraction, moved: int) -> Step:
    kind = MECHANISMS[charge.noise]
    try:
        return CentralStep(query, lattice, kind.calibrated(charge.total * share, moved))
    except ValueError:
        raise InputError(_ONLY_NOISE) from None


Notion = ExampleLevel | Local | Distributional
Privacy = Notion | str | Mapping[str, Any]
_NOTION: TypeAdapter[Notion] = TypeAdapter(Annotated[Notion, Field(discriminator="notion")])


def notion_of(privacy: Privacy) -> Notion:
    """A notion from its name, or from the facts that a ledger or a model records."""
    if isinstance(privacy, str):
        privacy = {"notion": privacy}
    elif isinstance(privacy, Mapping):
        privacy = {
            k: v for k, v in privacy.items() if k not in ("title", "protects", "assumptions")
        }
    with validating("privacy"):
        return _NOTION.validate_python(privacy)
