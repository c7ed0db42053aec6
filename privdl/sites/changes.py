"""A custodian's request to give a site rows, and the settings that the site has afterwards."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from privdl.core.budget import Budget
from privdl.core.notions import Distributional, Notion, Privacy, notion_of
from privdl.core.rows import PERSON
from privdl.core.schema import Schema
from privdl.core.table import PrivateTable
from privdl.errors import InputError, validating
from privdl.ingest.intake import Intake, check_schema, person_columns
from privdl.ingest.people import IdHasher
from privdl.ingest.sheets import Dialect
from privdl.sites import review
from privdl.sites.folder import Folder, Settings
from privdl.sites.loading import Loader


@dataclass(frozen=True, repr=False)
class Change:
    data: Any
    notion: Notion
    settings: Settings
    dialect: Dialect
    private: bool = True  # A simulation protects nobody, so its ids may repeat.
    budget: Budget | None = None  # Given once the site has a ledger.
    earlier: review.Earlier | None = None
    append: bool = False
    confirm: bool = False

    def __post_init__(self) -> None:
        if self.settings.one_row_each and self.notion.person:
            raise InputError("Give a person column or --one-row-each (one_row_each), not both.")
        if self.budget and isinstance(self.notion, Distributional):
            raise InputError(
                "Distributional privacy covers one sample. Make a new site for another."
            )
        if self.append and review.has_public_size(self.notion):
            raise InputError("This site's size is public, so no rows can be appended to it.")

    @classmethod
    def first(
        cls,
        data: Any,
        schema: Schema,
        notion: Notion,
        secret: str,
        dialect: Dialect | None,
        one_row_each: bool,
    ) -> Self:
        check_schema(schema)
        with validating("site"):
            settings = Settings(
                table=schema.public(),
                dialect=dialect or Dialect(),
                secret=secret,
                spellings=schema.spellings,
                one_row_each=one_row_each,
                id_form="{}",
            )
        return cls(data, notion, settings, settings.dialect)

    @classmethod
    def later(
        cls,
        data: Any,
        schema: Schema | None,
        notion: Notion,
        old: Settings,
        dialect: Dialect | None,
        one_row_each: bool,
        earlier: review.Earlier | None,
    ) -> Self:
        # A decimal mark or an encoding that the custodian named holds for later files too.
        given = {k: v for k, v in vars(dialect or Dialect()).items() if v != getattr(Dialect, k)}
        dialect = replace(replace(old.dialect, separator=None), **given)
        new: dict[str, Any] = {"version": 2, "one_row_each": one_row_each or old.one_row_each}
        if schema is not None:
            check_schema(schema)
            new |= {"table": schema.public(), "spellings": schema.spellings}
            same = (schema.columns, schema.spellings) == (old.table.columns, old.spellings)
            new["schema_version"] = old.schema_version + (not same)
        return cls(data, notion, old.model_copy(update=new), dialect, earlier=earlier)

    @cached_property
    def loader(self) -> Loader:
        settings = self.settings
        schema = settings.table.spelled(settings.spellings)
        ids = self.private and review.counts_rows(self.notion)
        hasher = IdHasher(settings.secret)
        if settings.id_form is None and (person := self.notion.person) and self.earlier:
            columns = person_columns(self.data, person, self.dialect)
            stored = self.earlier.table.columns[PERSON]
            hasher = hasher.matching(columns, stored, append=self.append)
        return Loader(schema, self.notion, settings.secret, self.dialect, hasher, ids)

    def preview(self) -> Intake:
        """Read the rows into memory, and say what would become of them."""
        table, intake = self.loader.table(self.data)
        if self.append and self.earlier and self.earlier.table.schema != table.schema:
            self.loader.converted(self.earlier.table)
        refusals = tuple(self.review(table, intake, remember=False)[0])
        return replace(self.with_earlier(table, intake), refusals=refusals)

    def with_earlier(self, table: PrivateTable, intake: Intake) -> Intake:
        """`intake`, with the rows that pass a person's cap only beside their earlier ones."""
        most = getattr(self.notion, "max_rows", None)
        if not (self.append and self.earlier and most):
            return intake
        stored = self.earlier.table.columns[PERSON]
        people, new = np.unique(table.columns[PERSON], return_counts=True)
        old = stored.searchsorted(people, "right") - stored.searchsorted(people)
        return replace(intake, dropped=intake.dropped + int((old + new - most).clip(min=0).sum()))

    def review(
        self, table: PrivateTable, intake: Intake, *, remember: bool
    ) -> tuple[list[str], Settings]:
        """Reasons to refuse the rows, and the settings to go with them."""
        settings, earlier = self.settings, self.earlier
        reasons = list(review.of_any_table(self.notion, intake, settings.one_row_each))
        if self.budget:
            reasons += review.of_public_size(self.notion, self.budget, table)
        marks, known = set[str](), set(settings.fingerprints)
        if remember or self.append:
            marks = review.fingerprints(self.data, table, settings.secret)
        if earlier and self.append:
            known = known or review.fingerprints(None, earlier.table, settings.secret)
        if earlier and not self.confirm:
            if self.append:
                reasons += earlier.of_appending(table, intake, repeated=bool(marks & known))
            else:
                reasons += earlier.of_replacing(table, intake)
        # With none, those of the whole table are found when the first append needs them.
        remembered = tuple(sorted(known | marks)) if remember else ()
        changes: dict[str, Any] = {"fingerprints": remembered}
        if settings.id_form is None and not (self.append or self.loader.hasher.renamed):
            # Format 1 read the float32 0.7 as 0.699999988. Such rows now have other values, and so
            # other draws, as after a change of schema. The columns' types alone decide this.
            moved = any(counts.float32 for counts in intake.columns.values())
            moved &= not self.notion.person  # Their draws depend on the person alone.
            changes |= {"id_form": "{}", "schema_version": settings.schema_version + moved}
        return reasons, settings.model_copy(update=changes)


def preview_site(
    folder: Path,
    data: Any,
    schema: Schema,
    budget: Budget,
    *,
    privacy: Privacy,
    composition: str,
    dialect: Dialect | None,
    one_row_each: bool,
) -> Intake:
    """What `Site.create` would make of `data`. It writes nothing."""
    notion = notion_of(privacy)
    notion.rule(composition)
    Folder(folder.resolve()).check_free()
    intake = Change.first(data, schema, notion, "0" * 64, dialect, one_row_each).preview()
    kept = intake.rows - intake.dropped
    notion.settled(budget, kept, kept)
    return intake
