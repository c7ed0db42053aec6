"""Paying for the entries that a restored or copied ledger lacks.

One rule. Find this ledger's newest entry that the other copy is known to hold. By the hash chain,
the other's totals cover all up to there. Add to them, in full, whatever this ledger did later: each
plan that it reserved or drew noise for, each declaration, and each recovery. With two copies, a
doubt can therefore only overcharge. The other copy may draw for any plan that this one holds, so
all are closed.

The head record knows every entry that passed it, so on one machine nothing is charged twice. A
receipt names only some. Draws change no totals, so a copy is taken as paid for once its latest
charge is. So with three copies on different machines, a plan that was open when they parted may be
charged too few times, or not at all if one of them refunded it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from sqlite3 import Connection

from privdl.core.ledger import records
from privdl.core.ledger.checkpoints import Checkpoint
from privdl.core.ledger.entries import (
    SHORT,
    Answered,
    Declared,
    Recovered,
    Released,
    Reserved,
    Totals,
)
from privdl.core.ledger.head_record import HeadRecord
from privdl.core.privacy_filters import PrivacyFilter


def recovered(
    db: Connection,
    rule: PrivacyFilter,
    here: Totals,
    lacking: Sequence[Checkpoint],
    record: HeadRecord,
) -> Recovered:
    """The entry that takes the ledger from `here` to totals that cover all of `lacking`."""
    totals, paid = here, list[Recovered]()
    for other in sorted(lacking, key=lambda each: each.rank, reverse=True):
        if any(each.pays(other.trail) for each in paid):
            continue
        other_has = record.covers if other is record.checkpoint else set(other.trail).__contains__
        combined = other.totals
        for entry in [*_unshared(db, other_has), *paid]:
            if not (isinstance(entry, Recovered) and all(other_has(t[-1]) for t in entry.trails)):
                combined = combined.plus(rule, entry)
        paid.append(
            Recovered(before=totals, totals=totals.at_least(combined), trails=(other.trail,))
        )
        totals = paid[-1].totals
    missing = {plan.plan: plan.lost("recovery") for other in lacking for plan in other.plans}
    return Recovered(
        before=here,
        totals=replace(totals, recoveries=totals.recoveries + 1),
        trails=tuple(each.trails[0] for each in paid),
        missing=tuple(plan for name, plan in missing.items() if not records.standing(db, name)),
    )


def _unshared(
    db: Connection, other_has: Callable[[str], bool]
) -> Iterator[Reserved | Declared | Recovered]:
    """What this ledger did after its newest entry whose short hash the other copy has."""
    hashes = db.execute("SELECT seq, hash FROM entries ORDER BY seq DESC").fetchall()
    parted, plans = next((seq for seq, digest in hashes if other_has(digest[:SHORT])), 0), set()
    # A step that was charged before the copies parted can still be drawn in each.
    kinds = Reserved | Released | Answered | Declared | Recovered
    for *_, entry in records.since(db, kinds, parted):
        if isinstance(entry, Declared | Recovered):
            yield entry
        elif entry.plan not in plans and (plan := records.standing(db, entry.plan)):
            plans.add(plan.plan)
            if not (plan.within and plan.within.study in plans):  # Else its study pays for it.
                yield plan
