"""Proof that a ledger once reached some entry, kept where a restore of the ledger cannot undo it.

A ledger's hashes form a chain, so a ledger that holds a checkpoint's head holds every entry before
it. One that lacks the head is an older copy, or a copy that went its own way.
"""

import base64
import hmac
import zlib
from dataclasses import dataclass, field, replace
from sqlite3 import Connection

from cryptography.fernet import Fernet, InvalidToken
from pydantic import TypeAdapter

from privdl.core.ledger import records
from privdl.core.ledger.entries import SHORT, Cancelled, Opened, Reserved, Totals, TotalsChange
from privdl.core.oracle import PlanStatus

# A checkpoint names this many of the latest charges and answers, and ever fewer of older charges.
RECENT = 50
_ANSWERS = f"SELECT hash FROM entries WHERE kind = 'answered' ORDER BY seq DESC LIMIT {RECENT}"


@dataclass(frozen=True)
class Checkpoint:
    ledger: str
    position: int
    head: str
    totals: Totals
    # The short hashes of some of its entries, which show how far another copy agrees with it.
    # `charges` maps n to those of the entry before the nth change of totals, and of that change.
    charges: dict[int, tuple[str, str]] = field(default_factory=dict)
    answers: tuple[str, ...] = ()
    plans: tuple[PlanStatus, ...] = ()  # The latest, so that their analysts learn of their loss.

    @classmethod
    def before(cls, terms: Opened) -> "Checkpoint":
        """The state before the first entry, which every copy of the ledger holds."""
        return cls(terms.ledger, 0, "", Totals(budget=terms.budget))

    @classmethod
    def read(cls, text: str | bytes) -> "Checkpoint":
        return _CHECKPOINT.validate_json(text)

    @property
    def json(self) -> bytes:
        return _CHECKPOINT.dump_json(self)

    @property
    def rank(self) -> tuple[int, int]:
        """Later states rank higher. Positions alone would not: a restore sets them back."""
        return self.totals.recoveries, self.position

    @property
    def trail(self) -> tuple[str, ...]:
        """The hashes that it names. The last is of the latest entry that changed its totals."""
        charges = (digest for pair in self.charges.values() for digest in pair)
        return *self.answers, self.head[:SHORT], *charges

    def is_in(self, db: Connection) -> bool:
        found = db.execute("SELECT hash FROM entries WHERE seq = ?", (self.position,)).fetchone()
        return not self.position or found == (self.head,)

    def is_lacking(self, db: Connection) -> bool:
        """Whether the ledger has neither this entry nor a recovery that paid for its charges."""
        return not self.is_in(db) and not any(e.pays(self.trail) for e in records.recoveries(db))

    def advanced(self, db: Connection) -> "Checkpoint":
        """The checkpoint at the head of a ledger that holds this one."""
        last = db.execute("SELECT seq, hash FROM entries ORDER BY seq DESC LIMIT 1").fetchone()
        if last[0] == self.position:
            return self
        totals, charges, plans = self.totals, self.charges, self.plans
        for previous, digest, entry in records.since(db, TotalsChange, self.position):
            totals, count = totals.after(entry), max(charges, default=0) + 1
            # n & -n is the largest power of 2 that divides n, so the trail grows as log(count).
            charges = {n: pair for n, pair in charges.items() if count - n < RECENT * (n & -n)}
            charges[count] = previous[:SHORT], digest[:SHORT]
            if isinstance(entry, Reserved):
                plans = *plans[-19:], entry.status()
            elif isinstance(entry, Cancelled):
                plans = tuple(each for each in plans if each.plan != entry.plan)
        answers = tuple(digest[:SHORT] for (digest,) in db.execute(_ANSWERS))
        return Checkpoint(self.ledger, last[0], last[1], totals, charges, answers, plans)

    def signed(self, secret: str, analyst: str) -> str:
        """A receipt, `recoveries.position.token`. The token is encrypted, and has an HMAC.

        To stay short, it holds the totals of `analyst` and of the 100 who last spent.
        """
        own = self.totals.own
        own = {name: own[name] for name in (*list(own)[-100:], analyst) if name in own}
        shown = replace(self, totals=replace(self.totals, own=own), plans=())
        token = _cipher(secret).encrypt_at_time(zlib.compress(shown.json, 1), 0)
        return "{}.{}.{}".format(*self.rank, token.decode())

    @classmethod
    def of_receipt(cls, secret: str, receipt: str) -> "Checkpoint | None":
        """None unless it was signed with `secret`. Nothing in it is parsed before that is known."""
        token = receipt.rpartition(".")[2]
        try:
            found = cls.read(zlib.decompress(_cipher(secret).decrypt(token)))
        except (InvalidToken, ValueError):
            return None
        exact = base64.urlsafe_b64encode(base64.urlsafe_b64decode(token + "==")).decode()
        return found if receipt == "{}.{}.{}".format(*found.rank, exact) else None


_CHECKPOINT = TypeAdapter(Checkpoint)


def _cipher(secret: str) -> Fernet:
    key = hmac.digest(bytes.fromhex(secret), b"receipt", "sha256")
    return Fernet(base64.urlsafe_b64encode(key))
