"""The site that users hold: how a custodian makes it, gives it rows and looks after it."""

import importlib
import secrets
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privdl.core.budget import Budget
from privdl.core.ledger import custody
from privdl.core.ledger.entries import Loaded
from privdl.core.notions import Notion, Privacy, notion_of
from privdl.core.schema import Schema
from privdl.core.table import PrivateTable
from privdl.errors import InputError, LedgerError, warn
from privdl.ingest.names import check_site_name
from privdl.ingest.sheets import Dialect
from privdl.queries.status import Status
from privdl.sites import plans
from privdl.sites.answering import AnsweringSite
from privdl.sites.backups import back_up, recover
from privdl.sites.budgets import caution, status_of
from privdl.sites.folder import Folder, seal
from privdl.sites.holding import InMemory, OnDisk
from privdl.sites.ledger import Ledger
from privdl.sites.seals import RowChecker
from privdl.sites.workers import Cluster, Workers

if TYPE_CHECKING:  # The readers of files load when rows are given: an analyst needs none of them.
    from privdl.ingest.intake import Intake


class Site(AnsweringSite):
    """One custodian's table behind a private oracle.

    `Site(...)` keeps its ledger in memory, until the process ends. `Site.create` and `Site.open`
    keep it on disk.

    Parameters
    ----------
    data : DataFrame or path
        A pandas, polars or Arrow table, or a file or folder that `docs/files.md` lists.
    schema : Schema
        The columns and their public bounds.
    budget : Budget or Ledger
        What may ever be spent. Given a ledger, the site spends from that, on its terms.
    name : str, optional
        By default, the name of the file or folder.
    privacy : {"example", "local", "distributional"} or a notion with options
        What is protected. `ExampleLevel(person=..., max_rows=...)` protects whole people.
    composition : {"sum", "tight"}
        How the plans' costs add up.
    dialect : Dialect, optional
        How a text file is written.
    one_row_each : bool
        Your word that each row is a different person, though a column headed like an id repeats.

    Examples
    --------
    >>> from privdl import Budget, Schema, Site
    >>> schema = Schema.of({"age": {"range": [0, 100]}})
    >>> Site({"age": [34, 51, 120]}, schema, Budget(1)).intake.columns["age"].clipped
    1
    """

    intake: "Intake | None" = None  # Set when this object has read the rows.

    def __init__(
        self,
        data: Any,
        schema: Schema,
        budget: Budget | Ledger,
        *,
        name: str | None = None,
        privacy: Privacy = "example",
        composition: str = "sum",
        dialect: Dialect | None = None,
        one_row_each: bool = False,
    ) -> None:
        from privdl.sites.changes import Change

        if name is None:
            name = Path(data).name.split(".")[0] if isinstance(data, str | PathLike) else ""
            name = name.strip() or "site"
        check_site_name(name)
        shared = budget if isinstance(budget, Ledger) else None
        notion = notion_of(shared.terms.privacy if shared else privacy)
        change = Change.first(data, schema, notion, self._new_secret(), dialect, one_row_each)
        self._rows = InMemory()
        added = self._rows.add(
            replace(change, private=self.private, budget=shared.budget() if shared else None)
        )
        if not isinstance(budget, Ledger):
            terms = notion, self._rows.current()[1], Loaded(data=added.version), composition
            budget = self._new_ledger(None, name, budget, *terms)
        self._attach(schema, budget)
        self._adopt(added.settings)
        self.intake = added.intake
        self.intake.warn(self.name)

    @staticmethod
    def create(
        folder: str | Path,
        data: Any,
        schema: Schema,
        budget: Budget,
        *,
        name: str | None = None,
        privacy: Privacy = "example",
        composition: str = "sum",
        dialect: Dialect | None = None,
        one_row_each: bool = False,
        workers: int | str | Cluster = 0,
    ) -> "Site":
        """Store a new site, whole or not at all, in a folder that is absent or empty.

        `workers` is as for `use_workers`, and the other arguments are as for `Site`.
        """
        from privdl.sites.changes import Change

        place, notion = Folder(Path(folder).resolve()), notion_of(privacy)
        # Refuse what can be refused before a long read.
        check_site_name(name := name or place.path.name)
        change = Change.first(data, schema, notion, secrets.token_hex(32), dialect, one_row_each)
        _check_budget(budget)
        notion.rule(composition)
        cluster = Cluster.of(workers)
        with place.creating(), closing(Workers(cluster)) as pool:
            rows = OnDisk(place, pool, change.settings, notion.person is not None)
            added = rows.add(change)
            place.write_cluster(cluster)
            loaded = place.seal(added.version, added.settings)
            terms = name, budget, notion
            Site._new_ledger(place.ledger, *terms, rows.table(added.version), loaded, composition)
        site = Site.open(place.path)
        site.intake = added.intake
        site.intake.warn(site.name)
        return site

    @staticmethod
    def open(folder: str | Path) -> "Site":
        """The site stored in `folder`. Given a URL, a handle on the site served there."""
        if str(folder).lower().startswith(("http://", "https://")):
            # By name: the client is an optional extra, and a layer that builds on this one.
            return importlib.import_module("privdl.remote").connect(str(folder))
        site = Site.__new__(Site)
        site._folder = place = Folder(Path(folder).resolve())
        settings = place.settings()
        site._attach(settings.table, Ledger.open(place.ledger))
        site._checker = RowChecker(place.path, site.identity)
        place.tidy(site.ledger)
        site._open_rows(place, Workers(place.cluster()))
        return site

    def update(
        self,
        data: Any,
        dialect: Dialect | None = None,
        *,
        schema: Schema | None = None,
        append: bool = False,
        one_row_each: bool = False,
        confirm: bool = False,
        force: bool = False,
        dry_run: bool = False,
    ) -> "Intake":
        """Answer from new rows from now on. What was spent stays spent.

        Parameters
        ----------
        data, dialect, one_row_each
            As for `Site`.
        schema : Schema, optional
            Takes the place of the site's schema.
        append : bool
            Add the rows to those that the site has.
        confirm : bool
            Take rows that look like a mistake: far fewer, unreadable, or already loaded.
        force : bool
            Go ahead while a plan is under way. That plan is lost.
        dry_run : bool
            Change nothing. The result's `refusals` say why the rows would not be taken.

        Returns
        -------
        Intake
            How the rows were read. It is not private.

        Examples
        --------
        >>> from privdl import Budget, Schema, Site
        >>> site = Site({"age": [34, 51]}, Schema.of({"age": {"range": [0, 100]}}), Budget(1))
        >>> site.update({"age": [67]}, append=True).rows
        1
        """
        from privdl.sites.changes import Change

        def change() -> Change:
            self.follow()
            try:
                earlier = self._rows.earlier()
            except LedgerError:
                if append:
                    raise
                earlier = None  # Damaged rows are mended by replacing them.
            terms = self.privacy, self._settings, dialect, one_row_each, earlier
            asked = Change.later(data, schema, *terms)
            return replace(
                asked, private=self.private, budget=self.budget, append=append, confirm=confirm
            )

        if dry_run:
            return change().preview()
        plans.refresh(self.ledger, None, force=force)  # Refuse before a long read.
        if self._folder is None:
            added = self._rows.add(change())
            lost = plans.refresh(self.ledger, Loaded(data=added.version), force=True)
            self._adopt(added.settings)
        else:
            with self._folder.changing(self.ledger):
                asked = change()  # It may take up a newer version of `_rows`.
                added = self._rows.add(asked)
                del asked  # It maps the old files, and Windows cannot delete a file that is mapped.
                loaded = self._folder.seal(added.version, added.settings, added.kept)
                lost = plans.refresh(self.ledger, loaded, force=force)
                self.follow()
            if self._folder.unused(loaded):
                warn(
                    f"{self.name}: another program has the old rows open, so they are not yet "
                    "deleted. A server lets go of them at its next query, or when it stops."
                )
        if self.private:
            people = self._rows.current()[1].people
            caution(self.budget, self.privacy, people, once=self._folder is None)
        for plan in lost:
            warn(f"{self.name}: the unfinished plan {plan.plan} ({plan.purpose}) is now lost.")
        self.intake = added.intake
        self.intake.warn(self.name)
        return self.intake

    def status(self) -> Status:
        """The budget, what is spent and what is left. It holds nothing of the rows.

        Returns
        -------
        Status
        """
        return status_of(self.ledger)

    def backup(self, folder: str | Path) -> None:
        """Copy the site to a folder that is absent or empty. It may be in use meanwhile.

        Parameters
        ----------
        folder : str or Path
            The copy holds the rows and the site's secret, so guard it as you do the site.
        """
        if self._folder is None:
            raise InputError("A site in memory cannot be backed up. Make it with Site.create.")
        back_up(self._folder, self.ledger, Folder(Path(folder).resolve()))

    def recover(self) -> Status:
        """Let a restored or copied site spend again: charge what it lacks, and close its plans.

        Returns
        -------
        Status
            The balance afterwards.
        """
        recover(self.ledger)
        return self.status()

    def raise_budget(self, budget: Budget) -> None:
        """Allow more to be spent, under the composition `sum`. The audit shows each budget.

        Parameters
        ----------
        budget : Budget
            The new total, including what is spent. Neither amount may be lower than before.

        Examples
        --------
        >>> from privdl import Budget, Schema, Site
        >>> site = Site({"age": [34, 51]}, Schema.of({"age": {"range": [0, 100]}}), Budget(1))
        >>> site.raise_budget(Budget(1.5))
        >>> site.status().left.epsilon
        1.5
        """
        _check_budget(budget)
        custody.raise_budget(self.ledger, budget)
        caution(budget, self.privacy, self._current()[1].people)

    @property
    def cluster(self) -> Cluster:
        return self._rows.workers.cluster

    def use_workers(self, workers: int | str | Cluster) -> None:
        """From now on, sum on this many local Dask workers, or on a scheduler's. 0 uses none."""
        if self._folder is None:
            raise InputError("Workers read a site's rows from disk. Make it with Site.create.")
        self._folder.write_cluster(Cluster.of(workers))
        self.close()
        self._open_rows(self._folder, Workers(self._folder.cluster()))

    def close(self) -> None:
        """Stop the site's local workers, if it has any. The next query starts them again."""
        self._rows.workers.close()

    def seal(self) -> str:
        """An HMAC of the rows, for the custodian's own records."""
        return seal(self._current()[1], self._secret)

    def to_frame(self) -> Any:
        """The budget, what is spent and what is left."""
        return self.status().to_frame()

    def __repr__(self) -> str:
        left = float(self.ledger.left().laplace_epsilon)
        return f"<{type(self).__name__} {self.name}: epsilon {left:g} left of {self.budget}>"

    def _repr_html_(self) -> str:
        return self.status()._repr_html_()

    def __copy__(self) -> "Site":
        return self

    def __reduce__(self) -> Any:
        # A pickle holds a stored site's address, never its rows. A ledger in memory refuses.
        return (Site.open, (self._folder.path,)) if self._folder else (id, (self.ledger,))

    def _new_secret(self) -> str:
        return secrets.token_hex(32)

    @classmethod
    def _new_ledger(
        cls,
        path: Path | None,
        name: str,
        budget: Budget,
        notion: Notion,
        table: PrivateTable,
        loaded: Loaded,
        composition: str,
    ) -> Ledger:
        _check_budget(budget)
        if cls.private:
            caution(budget, notion, table.people, once=path is None)
        return Ledger.create(
            path,
            name,
            budget,
            privacy=notion.settled(budget, table.size, table.people).facts,
            data=loaded.data,
            seals=loaded.seals,
            composition=notion.rule(composition),
            simulated=not cls.private,
        )


def _check_budget(budget: object) -> None:
    if not isinstance(budget, Budget):
        raise InputError("Give a budget, as in privdl.Budget(epsilon=1.0).")
