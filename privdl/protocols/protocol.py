"""What a learner provides, and how one is run on sites."""

import json
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

from privdl.core.budget import Amount
from privdl.core.schema import Strict
from privdl.core.work import Work
from privdl.errors import InputError, validating
from privdl.protocols.model import Hypothesis, Model
from privdl.protocols.recodes import SiteSpellings
from privdl.queries import Plan, Schema
from privdl.queries.feasibility import refuse_noise
from privdl.queries.federation import Federation, Sites, federation
from privdl.queries.filters import Where, condition
from privdl.queries.plan import Epsilon, PlanRequest, Progress
from privdl.queries.spending import Job, Spending, delivering, request_for, spend
from privdl.queries.wording import condition_in_words

Columns = str | Iterable[str] | None


class Protocol(Strict):
    """A learner and its settings. It is deterministic given those and the oracles' answers.

    A subclass has a `name`, its settings as fields, `check` and `learn`. The built-in ones come
    from `privdl.protocols.registry.protocol_named`.

    Examples
    --------
    >>> import privdl
    >>> from privdl.protocols.registry import protocol_named
    >>> data = privdl.planted.conjunction(1000, bits=4, literals=2)
    >>> site = privdl.ExactSite(data.train, data.schema)
    >>> model = protocol_named("conjunction", {"max_conditions": 3}).fit(site, epsilon=1)
    >>> data.error(model)
    0.0
    """

    name: ClassVar[str]
    totals_only: ClassVar[bool] = False  # Whether it never needs one site's own answers.

    def __init__(self, **settings: Any) -> None:
        with validating(getattr(self, "name", type(self).__name__)):
            super().__init__(**settings)

    @abstractmethod
    def check(self, schema: Schema) -> None:
        """Refuse a schema that this cannot learn from. Runs before anything is charged."""

    @abstractmethod
    def learn(self, plan: Plan) -> Hypothesis:
        """The centre half: ask for shares of `plan` that add up to at most 1."""

    def steps(self, schema: Schema) -> int:
        """About how many counts a fit is worth. With many, Gaussian noise is the quieter."""
        return 10 * len(schema.columns)

    def work(self, schema: Schema) -> Work:
        """The most that one query of a fit can take, so that a server refuses before it charges."""
        return Work()

    def view(self, sites: Federation, target: str | None, columns: Columns) -> Schema:
        """The schema that a fit sees as `plan.schema`, and that its model keeps."""
        schema = sites.view(target, columns)
        if not schema.features:
            raise InputError("The schema has no column to learn from.")
        return schema

    def job(
        self,
        sites: Federation,
        target: str | None = None,
        columns: Columns = None,
        where: Where = None,
        holdout: float = 0.0,
    ) -> Job[Hypothesis]:
        """A fit on `sites`, or the refusal that it would meet."""
        schema = self.view(sites, target, columns)
        if not (isinstance(holdout, Real) and 0 <= holdout < 1):
            raise InputError(f"holdout must be a fraction from 0 to below 1, not {holdout}.")
        if holdout and schema.target and schema.target not in sites.schema.columns:
            raise InputError(
                f"Only a model of a column can be evaluated, and {schema.target!r} is none. Leave "
                "out holdout, or derive the outcome in the sites' schema."
            )
        self.check(schema)
        return Job(
            f"train {self.name}",
            self.model_dump_json(),
            self.learn,
            steps=self.steps(schema),
            work=self.work(schema),
            schema=schema,
            where=condition(where, sites.schema),
            holdout=holdout,
            totals_only=self.totals_only,
        )

    def order(
        self,
        sites: Sites,
        epsilon: Epsilon,
        delta: Amount = 0,
        *,
        analyst: str = "",
        purpose: str = "",
        holdout: float = 0.0,
        resume: str | None = None,
    ) -> PlanRequest:
        """What `fit` would ask of each site. Its `quote()` gives the charges, free."""
        sites = federation(sites)
        spending = Spending(epsilon, delta, analyst=analyst, purpose=purpose, resume=resume)
        request = request_for(sites, self.job(sites, holdout=holdout), spending)
        refuse_noise(request, request.quote())
        return request

    @delivering
    def fit(
        self,
        sites: Sites,
        epsilon: Epsilon | None = None,
        delta: Amount = 0,
        *,
        target: str | None = None,
        columns: Columns = None,
        where: Where = None,
        holdout: float = 0.0,
        share: float | None = None,
        shared: bool = False,
        analyst: str = "",
        purpose: str = "",
        resume: str | None = None,
        progress: Progress | None = None,
    ) -> Model:
        """Charge each site, and learn.

        Parameters
        ----------
        sites : Site, list of Site, or Study
        epsilon, delta : float
            The privacy cost of the whole fit, at each site. `epsilon` may list one for each.
        target : str, optional
            The column to predict. By default, the schema's.
        columns : list of str, optional
            The columns to predict it from. By default, all that the schema allows.
        where : dict, str or list of str, optional
            Filters that choose the rows.
        holdout : float
            The fraction of rows to keep back for `privdl.evaluate`.
        share, shared, analyst, purpose, resume
            As for `privdl.count`.
        progress : callable, optional
            Called with the fraction of the budget that has been used.

        Returns
        -------
        Model
        """
        sites, meters = federation(sites), []
        job = self.job(sites, target, columns, where, holdout)

        def learn(plan: Plan) -> Hypothesis:
            meters.append(plan.meter)
            return job.run(plan)

        spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
        hypothesis, guarantee = spend(sites, replace(job, run=learn), spending, progress)
        table = job.schema or sites.schema
        recoded = [each for site in sites if (each := site.recoded) is not None]
        cohort = condition_in_words(json.loads(job.where.json), sites.schema) if job.where else ""
        model = Model(
            protocol=self.name,
            settings=self.model_dump(mode="json"),
            table=table,
            hypothesis=hypothesis,
            holdout=holdout,
            cohort=cohort,
            guarantee=guarantee,
            rounds=meters[0].rounds,
            bits=meters[0].bits,
            recoded=tuple(sorted(table.columns.keys() & set().union(*recoded)))
            if recoded
            else None,
        )
        model._spellings = SiteSpellings.of(sites.sites)
        return model
