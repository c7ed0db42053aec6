"""A site as analysts meet it: it answers from the version of the rows that its ledger names."""

from contextlib import suppress

from privdl.core.budget import Budget
from privdl.core.ledger.checkpoints import Checkpoint
from privdl.core.ledger.entries import Loaded
from privdl.core.oracle import Grant, PlanStatus, Request
from privdl.core.rows import NO_PADDING, Padding
from privdl.core.table import PrivateTable
from privdl.errors import InputError, LedgerError
from privdl.ingest.parsing import overridden
from privdl.sites import plans
from privdl.sites.folder import Folder, Settings
from privdl.sites.holding import InMemory, OnDisk
from privdl.sites.ledger import Ledger
from privdl.sites.roster import RosterSite
from privdl.sites.seals import RowChecker, damaged_rows
from privdl.sites.workers import Workers


class AnsweringSite(RosterSite):
    """All of a `Site` that a server calls. It follows updates that other processes make."""

    ledger: Ledger
    _padding = NO_PADDING
    _rows: InMemory | OnDisk
    _loaded: Loaded  # The version that a stored site has open.
    _checker: RowChecker

    @property
    def budget(self) -> Budget:
        return self.ledger.budget()

    def quote(self, request: Request) -> Grant:
        self.follow()
        self._check_schema_version(request)
        grant = super().quote(request)
        self._current()  # A site that cannot compute should charge nothing.
        return grant

    def reserve(self, request: Request) -> Grant:
        self._current()
        self._check_schema_version(request)
        if self._folder:
            self._rows.workers.start()
            if self._loaded.seals is None and not self.plans(request.analyst, request.plan):
                super().quote(request)  # A plan that is refused changes nothing.
                self._seal_format_1(self._folder)
        return super().reserve(request)

    def finish(self, grant: Grant) -> None:
        self.ledger.finish(grant.plan, grant.analyst)

    def plans(self, analyst: str, plan: str | None = None) -> list[PlanStatus]:
        return self.ledger.plans(analyst, plan)

    def signed_receipt(self, analyst: str) -> str:
        """Proof, for `analyst` to keep, of how far the ledger has got."""
        return self.ledger.guard.checkpoint().signed(self._secret, analyst)

    def check_receipt(self, receipt: str) -> None:
        """Stop the site if it signed `receipt` and its ledger lacks it. Any other is ignored."""
        if checkpoint := Checkpoint.of_receipt(self._secret, receipt):
            self.ledger.guard.show(checkpoint)

    @property
    def recoded(self) -> tuple[str, ...] | None:
        return overridden(self.schema.spelled(self.spellings or {}))

    @property
    def address(self) -> str | None:
        return str(self._folder.path) if self._folder else None

    def pad(self) -> None:
        """From now on, hide the exact row count from whoever times the answers. Servers do this."""
        self._padding = Padding.keyed(self._secret, getattr(self.privacy, "max_rows", None) or 1)

    def _open_rows(self, folder: Folder, workers: Workers) -> None:
        """Take up the version that the ledger names: its settings, schema and rows."""
        loaded = self.ledger.loaded()
        try:
            settings, hashes = folder.vouched(loaded)
        except LedgerError:
            if self.ledger.loaded() == loaded:
                raise
            return self._open_rows(folder, workers)  # An update ended in between.
        self._adopt(settings)
        people = self.privacy.person is not None
        self._rows = OnDisk(folder, workers, settings, people, loaded.data, hashes)
        self._loaded = loaded

    def follow(self) -> bool:
        """Take up a version that another process has loaded, and say whether there was one."""
        if not self._folder or self.ledger.loaded() == self._loaded:
            return False
        self._open_rows(self._folder, self._rows.workers)
        return True

    def _seal_format_1(self, folder: Folder) -> None:
        """Format 1 vouched for no rows. Vouch for them as they are found at the first new plan."""
        with suppress(InputError), folder.changing(self.ledger):  # An update would seal them too.
            if not self.follow():
                plans.refresh(
                    self.ledger, folder.seal(self._loaded.data, self._settings), force=True
                )

    def _adopt(self, settings: Settings) -> None:
        self._settings, self._secret = settings, settings.secret
        self.schema, self.schema_version = settings.table, settings.schema_version
        self.spellings = settings.spellings

    def _check_schema_version(self, request: Request) -> None:
        """A query names categories by position, so it means nothing under another schema."""
        stale = request.schema_version not in (None, self.schema_version)
        if stale and not self.plans(request.analyst, request.plan):
            raise InputError(
                f"{self.name} has changed its schema. Open the site again, and repeat the call."
            )

    def _current(self) -> tuple[str, PrivateTable]:
        if self.follow() and self._folder:
            self._folder.tidy(self.ledger)  # On Windows, this process kept the old rows there.
        rows = self._rows
        try:
            if isinstance(rows, OnDisk):
                if rows.hashes is None:
                    raise damaged_rows()
                self._checker.check(rows.hashes)
            version, table = rows.current()
        except LedgerError:
            if self.follow():  # An update deleted them in between.
                return self._current()
            raise
        return version, table.padded(self._padding)
