"""Turning raw tables into simulated sites."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privdl.core.budget import Budget
from privdl.core.ledger import draws
from privdl.core.notions import Notion, Privacy, notion_of
from privdl.core.roster import Roster
from privdl.core.rows import PERSON
from privdl.core.table import PrivateTable
from privdl.errors import InputError
from privdl.ingest.intake import read
from privdl.ingest.tables import Dialect
from privdl.queries import Schema
from privdl.sites import ExactSite, Local, SimulatedSite
from privdl_mechanisms.masks import MaskingKey, Words


class _Unmasked(MaskingKey):
    """Masks cancel in every total and take most of the time, so a simulation leaves them out."""

    def mask(self, context: bytes, position: int, peers: Mapping[int, bytes], size: int) -> Words:
        return np.zeros(size, np.uint64)


def simulated_notion(privacy: Privacy, sites: object) -> Notion:
    """Under local privacy and with no number of `sites`, each row is an entity."""
    notion = notion_of(privacy)
    if isinstance(notion, Local) and notion.entity == "site" and sites is None:
        return notion.model_copy(update={"entity": "row"})
    return notion


def person_numbers(table: PrivateTable) -> NDArray[np.intp]:
    """Each row's person, from 0. With no person column, each row is one."""
    return np.unique(table.columns.get(PERSON, np.arange(table.size)), return_inverse=True)[1]


def load(data: Any, schema: Schema, dialect: Dialect | None, person: str | None) -> PrivateTable:
    parsed, intake = read(data, schema, dialect=dialect, person=person)
    intake.warn(str(data) if isinstance(data, str | PathLike) else "a table")
    return PrivateTable(schema, parsed.columns)


def deal(
    tables: list[PrivateTable], sites: int | None, rng: np.random.Generator
) -> list[PrivateTable]:
    """The tables as they are, or one table's rows at random. A person's rows stay together."""
    if tables and sites in (None, len(tables)):
        return tables
    if len(tables) != 1 or sites is None or not 1 <= sites <= tables[0].size:
        raise InputError("sites must be the number of tables or, for one, from 1 to its rows.")
    (table,) = tables
    people = person_numbers(table)
    places = (rng.permutation(people.max() + 1) % sites)[people]
    cuts = np.cumsum(np.bincount(places, minlength=sites))[:-1]
    return [table.take(rows) for rows in np.split(np.argsort(places, kind="stable"), cuts)]


def pool(tables: Sequence[PrivateTable]) -> PrivateTable:
    names = tables[0].columns
    columns = {name: np.concatenate([table.columns[name] for table in tables]) for name in names}
    return PrivateTable(tables[0].schema, columns)


def exact_sites(tables: Sequence[PrivateTable]) -> list[ExactSite]:
    """Named as simulated sites are, so that a figure for a site has one label in both."""
    return [ExactSite(table, table.schema, name="site") for table in tables]


def simulate(
    tables: Sequence[PrivateTable],
    notion: Notion,
    budget: Budget,
    rng: np.random.Generator,
    colluders: int | None,
) -> list[SimulatedSite]:
    """An oracle for each table; or, where each is one locally private entity, one for all.

    The sites can share their noise if `colluders` is given.
    """
    if isinstance(notion, Local) and notion.entity == "site":
        if not all(table.size for table in tables):
            raise InputError("To compare locally private sites, give each at least one row.")
        owners = np.repeat(np.arange(1, len(tables) + 1), [table.size for table in tables])
        columns = {**pool(tables).columns, PERSON: owners.astype(np.uint64)}
        tables = [PrivateTable(tables[0].schema, columns)]
        notion = notion.model_copy(update={"entity": "person", "person": "site"})
    sites = [
        SimulatedSite(table, table.schema, budget, seed=rng.spawn(1)[0], privacy=notion)
        for table in tables
    ]
    if colluders is not None:
        share_noise(sites, colluders)
    return sites


def share_noise(sites: Sequence[SimulatedSite], colluders: int) -> None:
    """Put simulated sites in one roster, as `Site.join` would real ones."""
    for site in sites:
        site._masking_key = _Unmasked()
    members = tuple(site.key(str(number)) for number, site in enumerate(sites))
    roster = Roster(members=members, colluders=colluders)
    for site in sites:
        draws.join(site.ledger, roster)
