"""A curator that adds only a share of the noise, and masks its answer. The analyst may lie.

Claim. If at most t members collude, and X25519, HKDF and AES hold, a shared step is as private for
this site's people as the plain step that its ledger is charged for.

1. A site masks a draw once, under a context that holds every participant's nonce. A nonce names
   one draw. So each context fixes one vector at each site, and each draw has one context.
2. The analyst cannot tell the stream between two honest sites from a random one, and another
   context has another stream. So the honest replies under a context are uniform unless all the
   honest participants give one, and then they show only their sum.
3. At least h = participants − t sites are in that sum. The context holds the participants and the
   scale, so each added one of h shares of the same noise. The sum has the full noise, or more.
4. So all that the analyst sees can be simulated from the other sites' rows and one plain answer,
   asked of this site at the time of the draw and at no less than the scale that it was charged for.
   The privacy filter, which sees the same charges in the same order, therefore still holds.

With no assumption at all, a reply is a function of the draw, which has the site's own noise.
"""

import base64
import secrets
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privdl.core.answers import Noise
from privdl.core.curator import Curator
from privdl.core.ledger import draws
from privdl.core.ledger.entries import Released
from privdl.core.notions import ExampleLevel
from privdl.core.oracle import Grant
from privdl.core.query import Query
from privdl.core.roster import Membership, Roster, SharedStep, Sharing, digest
from privdl.core.sharing import SharingOracle
from privdl.core.step import CentralStep
from privdl.errors import InputError
from privdl_mechanisms import Mechanism
from privdl_mechanisms.discrete import MECHANISMS
from privdl_mechanisms.masks import MaskingKey
from privdl_mechanisms.shares import NoiseShare, share_of

PROTOCOL_VERSION = 1


class SharingCurator(Curator, SharingOracle):
    """Draws and masks. A subclass says where the key is."""

    _tracked = False
    _last_membership: Membership | None = None

    def membership(self) -> Membership | None:
        roster = draws.pinned(self.ledger)
        return self._membership(roster) if roster else None

    def shared_noise(self, full: Noise, parts: int) -> tuple[Noise, ...]:
        return shared_noise(full, parts)

    def draw(self, grant: Grant, step: str, query: Query, share: float, sharing: Sharing) -> str:
        self._track()
        # A fingerprint fixes a roster's terms, and the ledger checks that it is still in force.
        if (membership := self._last_membership) is None or membership.roster != sharing.roster:
            membership = self._last_membership = self.membership()
        if membership is None or membership.roster != sharing.roster:
            raise InputError(f"{self.name} is not in the roster that was asked for.")
        parts = membership.parts(sharing.participants)
        plain, charge, version, table = self._step(grant, query, share)
        assert isinstance(plain, CentralStep)  # Only an example-level site can join.
        if sharing.scale < plain.mechanism.scale:
            raise InputError(f"{self.name} needs more noise than was asked for.")
        noise = _share(plain.mechanism, sharing.scale, parts)
        shared = SharedStep(
            **sharing.model_dump(),
            parts=parts,
            own_scale=noise.own.scale,
            unit=plain.lattice.unit,
            length=sum(query.widths(table.schema)),
        )

        def compute() -> tuple[str, bytes]:
            noisy, nonce = plain.noisy(table, noise, self._rng), secrets.token_bytes(16)
            # Padded, so that not even a copy of the ledger's file holds a bare draw.
            padded = noisy.view(np.uint64) + self._key().pad(nonce, len(noisy))
            return nonce.hex(), padded.astype("<u8").tobytes()

        return draws.draw(
            self.ledger,
            grant,
            step,
            query=query.json,
            data=version,
            charge=charge,
            mechanism=plain.mechanism,
            shared=shared,
            compute=compute,
        )

    def mask(self, grant: Grant, step: str, nonces: Sequence[str]) -> str:
        def compute(
            roster: Roster, entry: Released, shared: SharedStep, own: str, kept: bytes
        ) -> str:
            key, position = self._key(), self._membership(roster).position
            places = shared.participants
            if len(nonces) != len(places) or nonces[places.index(position)] != own:
                raise InputError("Give each participant's nonce, this site's too, in their order.")
            noisy = np.frombuffer(kept, "<u8") - key.pad(bytes.fromhex(own), shared.length)
            peers = {i: bytes.fromhex(roster.members[i].key) for i in places if i != position}
            masks = key.mask(context(entry, shared, nonces), position, peers, shared.length + 1)
            masks[:-1] += noisy
            return base64.b64encode(masks.astype("<u8").tobytes()).decode()

        self._track()
        return draws.mask(self.ledger, grant, step, nonces, compute)

    def _track(self) -> None:
        """With no head record this may be a copy, so void the draws that another process made."""
        if not self._tracked:
            self.ledger.guard.track()
            self._tracked = True

    @abstractmethod
    def _key(self) -> MaskingKey: ...

    def _join(self, roster: Roster) -> None:
        if not self.private:
            raise InputError("A simulated site adds noise that is known, so it cannot join.")
        if not isinstance(self.privacy, ExampleLevel):
            raise InputError(f"Noise cannot be shared under {self.privacy.title}.")
        check_keys(roster)
        self._membership(roster)
        draws.join(self.ledger, roster)

    def _membership(self, roster: Roster) -> Membership:
        keys, own = [member.key for member in roster.members], self._key().public.hex()
        if own not in keys:
            raise InputError(
                f"{self.name}'s key is not in the roster. Make a roster with the file that "
                "`privdl site key` writes, and join that."
            )
        return Membership(
            roster=roster.fingerprint,
            members=len(keys),
            colluders=roster.colluders,
            position=keys.index(own),
        )


def context(entry: Released, shared: SharedStep, nonces: Sequence[str]) -> bytes:
    """All that the participants must agree on for their masks to cancel."""
    step = entry.plan, entry.step, entry.query, entry.noise
    terms = shared.roster, shared.participants, shared.scale, shared.unit, shared.length
    return bytes.fromhex(digest([PROTOCOL_VERSION, *step, *terms, nonces]))


def check_keys(roster: Roster) -> None:
    """Refuse a key of low order, and two keys that differ in their bytes but act as one."""
    probe, seen = MaskingKey(), set()
    for member in roster.members:
        try:
            secret = probe.secret_with(bytes.fromhex(member.key))
        except ValueError:
            raise InputError(f"{member.name}'s key is not a usable X25519 key.") from None
        if secret in seen:
            raise InputError(f"{member.name}'s key is a copy of another member's.")
        seen.add(secret)


def shared_noise(full: Noise, parts: int) -> tuple[Noise, ...]:
    """The noises in one of `parts` shares of `full`."""
    kind = MECHANISMS[full.kind]
    terms = _share(kind(scale := full.scale / full.unit, 1), scale, parts).terms
    return tuple(Noise(full.kind, each * full.unit, full.unit, shape) for each, shape in terms)


def _share(mechanism: Mechanism, scale: float, parts: int) -> NoiseShare:
    try:
        return share_of(replace(mechanism, scale=scale), parts)
    except ValueError:
        raise InputError("So small a budget buys only noise. Ask with more epsilon.") from None
