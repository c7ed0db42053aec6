"""Who may ask a site. Only a token's hash is kept, in a file of its own in the site's folder.

A token is 256 random bits, so a plain hash is as hard to invert as a slow one. Each request
reads its token's file, so a running server sees new and revoked tokens at once.
"""

import hashlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import AwareDatetime

from privdl.core.budget import Budget
from privdl.core.schema import Strict
from privdl.errors import InputError, validating, warn
from privdl.ingest.names import fold_site
from privdl.queries.status import Amounts
from privdl.writing import replacing

Role = Literal["analyst", "auditor"]
ID_LENGTH = 12
MAX_DAYS = 36_500
_M = TypeVar("_M", bound=Strict)


class Holder(Strict):
    """What a token entitles its bearer to."""

    version: Literal[1, 2] = 2
    id: str  # The start of the token's hash: it names the token, and opens nothing.
    name: str
    role: Role
    share: Amounts | None  # The most that all plans under `name` may add up to.
    issued: str
    revoked: str | None = None
    expires: AwareDatetime | None = None

    @property
    def allowance(self) -> Budget | None:
        return None if self.share is None else self.share.budget()

    @property
    def valid(self) -> bool:
        return not self.revoked and (self.expires is None or _now() < self.expires)


class _Share(Strict):
    """An analyst's share today. It overrides the one that each of their tokens was issued with."""

    name: str
    share: Amounts | None


@dataclass(frozen=True)
class Tokens:
    """The tokens of a stored site.

    Parameters
    ----------
    folder : path
        The site's folder.
    """

    folder: Path

    def issue(
        self,
        name: str,
        share: Budget | Literal["all"] | None = None,
        role: Role = "analyst",
        *,
        days: float | None = None,
    ) -> str:
        """Make a new token.

        Parameters
        ----------
        name : str
            The holder, under whom the ledger records each plan.
        share : Budget or "all", optional
            The most that all plans under `name` may add up to, with any of their tokens. By
            default the name keeps the share that it has, and a new name may spend all.
        role : "analyst" or "auditor"
            An auditor can fetch only the status.
        days : float, optional
            The token expires after this long. By default it lasts until it is revoked.

        Returns
        -------
        str
            The token. It cannot be shown again.
        """
        if not (0 < len(name := name.strip()) <= 200 and name.isprintable()):
            raise InputError("A token's holder needs a name of 1 to 200 printable characters.")
        alike = {h.name for _, h in self._readable() if fold_site(h.name) == fold_site(name)}
        if alike and name not in alike:
            raise InputError(
                f"{name!r} would not be held to the share of {min(alike)!r}. For the same person, "
                "spell the name so. For another, give one that differs more."
            )
        if role == "auditor" and share is not None:
            raise InputError("An auditor spends nothing, so their token takes no share.")
        if not (share in (None, "all") or isinstance(share, Budget)):
            raise InputError('A share is a privdl.Budget, or "all".')
        if days is not None and not 0 < days <= MAX_DAYS:
            raise InputError(f"A token lasts more than 0 days and at most {MAX_DAYS:,}.")
        amounts = Amounts.of(share) if isinstance(share, Budget) else None
        if share is None and role == "analyst":
            amounts = self._share(name)
        file = self._file(token := f"privdl_{secrets.token_urlsafe(32)}")
        with validating("token"):
            holder = Holder(
                id=file.stem[:ID_LENGTH],
                name=name,
                role=role,
                share=amounts,
                issued=_now().isoformat(timespec="seconds"),
                expires=None if days is None else _now() + timedelta(days),
            )
        with validating(f"Cannot write to {self.folder}"):
            file.parent.mkdir(0o700, exist_ok=True)
            if role == "analyst":
                _write(self._file(name, ".share"), _Share(name=name, share=amounts))
            _write(file, holder)
        return token

    def holder(self, token: str) -> Holder | None:
        """None if the token is unknown, revoked or expired."""
        file = self._file(token)
        holder = _read(Holder, file) if file.exists() else None
        return self._today(holder) if holder and holder.valid else None

    def holders(self) -> list[Holder]:
        """Of every token ever issued, oldest first. A damaged file is left out, with a warning."""
        holders = []
        for file in self._files():
            try:
                holders.append(self._today(_read(Holder, file)))
            except InputError as error:
                warn(f"The token {file.stem[:ID_LENGTH]} opens nothing. {error}")
        return sorted(holders, key=lambda holder: (holder.issued, holder.name))

    def revoke(self, which: str) -> list[Holder]:
        """Revoke the token with this id, or every token of the holder with this name."""
        revoked, now = [], _now().isoformat(timespec="seconds")
        readable = dict(self._readable())
        damaged = [f for f in self._files() if f not in readable and f.stem[:ID_LENGTH] == which]
        with validating(f"Cannot write to {self.folder}"):
            for file, holder in readable.items():
                if which.strip() in (holder.id, holder.name):
                    change = {"version": 2, "revoked": holder.revoked or now}
                    revoked.append(holder.model_copy(update=change))
                    _write(file, revoked[-1])
            for file in damaged:
                file.unlink()
        if not revoked and not damaged:
            raise InputError(
                f"No token has the id or holder {which!r}. `privdl site tokens` lists them."
            )
        return revoked

    def _today(self, holder: Holder) -> Holder:
        if holder.role == "auditor":
            return holder
        return holder.model_copy(update={"share": self._share(holder.name)})

    def _share(self, name: str) -> Amounts | None:
        if (file := self._file(name, ".share")).exists():
            try:
                return _read(_Share, file).share
            except InputError:
                raise InputError(
                    f"The record of {name}'s share is damaged. State it again, with `privdl site "
                    "token` and --epsilon or --unlimited."
                ) from None
        # Version 1 kept shares only in tokens. The last that was given holds; in a tie, the least.
        given = [(h.issued, h.share) for _, h in self._readable() if h.name == name and h.share]
        return max(given, key=lambda each: (each[0], -each[1].epsilon))[1] if given else None

    def _readable(self) -> Iterator[tuple[Path, Holder]]:
        for file in self._files():
            try:
                yield file, _read(Holder, file)
            except InputError:
                continue

    def _file(self, text: str, suffix: str = ".json") -> Path:
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
        return Path(self.folder, "tokens", digest + suffix)

    def _files(self) -> list[Path]:
        return sorted(Path(self.folder, "tokens").glob("*.json"))


def _read(kind: type[_M], file: Path) -> _M:
    with validating(str(file)):
        return kind.model_validate_json(file.read_bytes())


def _write(file: Path, value: Strict) -> None:
    with replacing(file) as draft:
        draft.write(value.model_dump_json(indent=1))


def _now() -> datetime:
    return datetime.now(UTC)
