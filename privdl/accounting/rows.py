"""A release with what was recorded beside it, and how plain fields become one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from privdl.accounting.descriptions import (
    SHUFFLED,
    Fields,
    letters,
    named,
    pop_whole,
    read_batches,
    read_calendar,
    read_clipping,
    suggestion,
)
from privdl.accounting.guarantees import (
    GDP,
    ZCDP,
    Approximate,
    Exponential,
    KaryRandomizedResponse,
    NonPrivate,
    Pure,
    Renyi,
)
from privdl.accounting.noises import DiscreteGaussian, DiscreteLaplace, Gaussian, Laplace
from privdl.accounting.releases import MAX_EPSILON, Relation, Release, checked, field_names
from privdl.accounting.training import GaussianMixture, SubsetGaussian
from privdl.errors import InputError
from privdl.ingest.names import fold_label

NUMBERS = (
    *("scale", "sensitivity", "count", "sampling_rate", "epsilon", "delta", "rho", "dimension"),
    *("mu", "k", "categories", "noise_multiplier", "clip", "batch_size", "rows", "epochs", "days"),
    *("rows_per_person", "units_per_person"),
)
LISTS = ("orders", "epsilons", "sensitivities", "probabilities")
WORDS = ("relation", "sampling", "frequency", "until", "unit", "partition")
LABELS = ("site", "analyst", "purpose", "date")
FIELDS = ("mechanism", *NUMBERS, *LISTS, *WORDS, *LABELS)

_MECHANISMS: dict[str, type[Release]] = {
    kind.mechanism: kind
    for kind in (
        *(Laplace, Gaussian, DiscreteLaplace, DiscreteGaussian, GaussianMixture, Pure, Approximate),
        *(ZCDP, GDP, Renyi, Exponential, KaryRandomizedResponse, NonPrivate),
    )
} | {"top_k": Exponential}
KINDS = {name.replace("_", ""): kind for name, kind in _MECHANISMS.items()} | {
    **dict.fromkeys(("approx", "approxdp", "approximatedp", "epsilondelta"), Approximate),
    **dict.fromkeys(("exponentialmechanism", "boundedrange"), Exponential),
    "puredp": Pure,
    "dpsgd": Gaussian,
    "gaussiandp": GDP,
    "rdp": Renyi,
}
RELATIONS = dict.fromkeys(
    ("addremove", "addremoveone", "addorremove", "addorremoveone", "unbounded"), "add_remove"
) | dict.fromkeys(("replace", "replaceone", "bounded"), "replace")
_UNITS = dict.fromkeys(("user", "people", "individual", "patient", "participant"), "person")
_UNITS |= {"record": "row", "example": "row"}
# What a column may hold on a row whose kind has no use for it, without saying anything.
_SAYS_NOTHING = {"sampling_rate": 1, "sensitivity": 1, "k": 1, "dimension": 1}
_KNOWN = frozenset(FIELDS)


@dataclass(frozen=True)
class Row:
    """One release, with what was recorded beside it.

    Parameters
    ----------
    release : Release
        What is priced. Epochs, a calendar and several rows a person are already worked into it.
    number : int
        Its place in its file, from 1.
    claimed_epsilon, claimed_delta : float, optional
        What the row says of a release that is priced from its noise or its rho.
    relation : {"add_remove", "replace"}, optional
    site, analyst, purpose, date : str, optional
    unit : str, optional
        What is protected: "person", "row", or some other, such as "person-day".
    partition : tuple of str, optional
        A key and a value. Rows with the same key and different values cover different people.
    assumption : str, optional
        What reading the record in this way relies on.

    Examples
    --------
    >>> from privdl.accounting import Row
    >>> row = Row.of({"mechanism": "pure", "epsilon": 0.1, "frequency": "weekly", "days": 70})
    >>> row.release
    Pure(count=10, epsilon=0.1)
    """

    release: Release
    number: int = 1
    claimed_epsilon: float | None = None
    claimed_delta: float | None = None
    relation: Relation | None = None
    site: str | None = None
    analyst: str | None = None
    purpose: str | None = None
    date: str | None = None
    unit: str | None = None
    partition: tuple[str, str] | None = None
    assumption: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], number: int = 1) -> "Row":
        """The row with these fields, which are a file's columns. A field that is None is absent."""
        for name in given:
            if name not in _KNOWN:
                raise InputError(f"unknown field {name!r}. {suggestion(name, FIELDS)}")
        rest = {name: value for name, value in given.items() if value is not None}
        if "relation" in rest:
            rest["relation"] = relation_named(rest["relation"])
        relation = rest.get("relation")
        release, assumption = _release(rest)
        release, unit = _for_person(release, rest)
        claims = [
            checked(name, rest.pop(name), 0, most) if name in rest else None
            for name, most in (("epsilon", MAX_EPSILON), ("delta", 1))
        ]
        labels: Fields = {name: str(rest.pop(name)) for name in LABELS if name in rest}
        if "partition" in rest:
            labels["partition"] = _partition(rest.pop("partition"))
        for name, value in rest.items():
            # A sensitivity is that of the whole vector, but an epsilon may be of one number.
            sized = name == "dimension" and hasattr(release, "scale")
            if name != "relation" and not sized and value != _SAYS_NOTHING.get(name):
                raise InputError(f"a {release.mechanism} release takes no {name}. Leave it out.")
        labels |= {"unit": unit, "assumption": assumption}
        return cls(release, number, claims[0], claims[1], relation, **labels)


class Listing(NamedTuple):
    """The releases of one file or object, and a sentence on whatever in it was ignored."""

    name: str
    rows: list[Row]
    ignored: tuple[str, ...] = ()


def kind_named(mechanism: str) -> type[Release]:
    return named("mechanism", mechanism, KINDS, _MECHANISMS)


def relation_named(relation: str) -> Relation:
    return named("relation", relation, RELATIONS, ("add_remove", "replace"))


def unit_named(unit: Any) -> str:
    """One spelling for each unit, so that "User day" and "user-day-level" are "person-day"."""
    words = [word for word in re.split(r"[\s_-]+", fold_label(str(unit))) if word != "level"]
    return "-".join(_UNITS.get(word, word) for word in words)


def _release(rest: Fields) -> tuple[Release, str | None]:
    """Take out of `rest` the fields that make the release. Also what it then assumes."""
    if "mechanism" not in rest:
        raise InputError(f"mechanism is missing. Use one of {', '.join(_MECHANISMS)}.")
    name = rest.pop("mechanism")
    kind = kind_named(name)
    if issubclass(kind, Pure) and kind is not Approximate and rest.get("delta"):
        raise InputError(
            f"a {kind.mechanism} release has no delta. Name the mechanism 'approximate'."
        )
    spelled = letters(str(name))
    if (spelled == "dpsgd" or "batch_size" in rest) and not rest.keys() & {"count", "epochs"}:
        raise InputError("training in batches needs epochs, or its steps as count.")
    if kind is Gaussian:
        read_clipping(rest)
    sampling = read_batches(rest)
    read_calendar(rest)
    if spelled == "dpsgd" and not (sampling or "sampling_rate" in rest):
        raise InputError("dp_sgd needs a sampling_rate, or batch_size and rows.")
    if spelled == "topk" and "k" not in rest:
        raise InputError("a top_k release needs k, and the epsilon of each of its k picks.")
    if kind is Exponential:
        rest["count"] = pop_whole(rest, "count", 0) * pop_whole(rest, "k")
    if sampling == "uniform_subset":
        if kind is not Gaussian or rest.get("relation") != "replace":
            raise InputError(
                "sampling=uniform_subset is priced for gaussian with relation=replace."
            )
        kind = SubsetGaussian
        rest.pop("clipped", None)
    needed, taken = field_names(kind)
    if absent := needed - rest.keys():
        raise InputError(f"a {kind.mechanism} release needs {' and '.join(sorted(absent))}.")
    fields = {name: rest.pop(name) for name in (taken - {"rows_per_person"}) & rest.keys()}
    return kind(**fields), SHUFFLED if sampling == "shuffle" else None


def _for_person(release: Release, rest: Fields) -> tuple[Release, str | None]:
    """The release and its unit, after any stated conversion to one person."""
    unit = unit_named(rest.pop("unit")) if "unit" in rest else None
    if not (stated := rest.keys() & {"rows_per_person", "units_per_person"}):
        return release, unit
    if len(stated) == 2:
        raise InputError("give rows_per_person or units_per_person, not both.")
    if "rows_per_person" in stated and unit not in (None, "row", "event", "person"):
        raise InputError(f"the unit is {unit!r}, so say how many one has as units_per_person.")
    times = pop_whole(rest, stated.pop())
    return (release.for_group(times) if times > 1 else release), "person"


def _partition(text: Any) -> tuple[str, str]:
    key, _, value = (fold_label(part) for part in str(text).partition("="))
    if not (key and value) or re.search(
        r"[=,;|&+/<>!*]|\b(and|or)\b|^(all|any|total|both)$", value
    ):
        raise InputError(
            f"partition must be one key and one value, as in region=north, not {text!r:.40}. "
            "Leave it empty for a release that covers the people of several values."
        )
    if not key[-1].isalnum():
        raise InputError(f"partition {text!r:.40} is a comparison. Name a group: age=under 30.")
    return key, value
