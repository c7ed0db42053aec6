"""dp-accounting's `DpEvent`s as releases. They are read by their attributes, as of version 0.6."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from privdl.accounting.guarantees import ZCDP, KaryRandomizedResponse, NonPrivate, Pure
from privdl.accounting.noises import DiscreteLaplace, Gaussian, Laplace
from privdl.accounting.releases import LARGEST, Relation, Release, checked, checked_whole
from privdl.accounting.rows import Row
from privdl.accounting.training import (
    GaussianMixture,
    RepeatAndSelect,
    SubsetGaussian,
    TruncatedGaussian,
)
from privdl.errors import InputError

Neighbours = Literal["ADD_OR_REMOVE_ONE", "REPLACE_ONE", "REPLACE_SPECIAL"]

_ZERO_OUT = "In a DpEvent, a row that is removed leaves a blank in its place (REPLACE_SPECIAL)."
_UNDOUBLED = (
    "A DpEvent's noise multiplier is the noise over the sensitivity to replacing a row, as "
    "dp-accounting's RdpAccountant reads it. For a clipped sum, that is twice the clip."
)
# The events that dp-accounting prices under these neighbours, and not under REPLACE_ONE as well.
_NOT_FOR_REPLACING = {"SingleEpochTreeAggregationDpEvent", "MixtureOfGaussiansDpEvent"}
_FOR_CLIPPED_SUMS = {
    *_NOT_FOR_REPLACING,
    *("PoissonSampledDpEvent", "TruncatedSubsampledGaussianDpEvent", "DiscreteLaplaceDpEvent"),
}


def event_name(event: Any) -> str | None:
    """The class of an event, or of one that was turned into a named tuple. Otherwise None."""
    if isinstance(event, tuple) and "class_name" in getattr(event, "_fields", ()):
        return str(event.class_name)  # type: ignore[attr-defined]
    is_event = any(base.__name__ == "DpEvent" for base in type(event).__mro__)
    return type(event).__name__ if is_event else None


def event_rows(event: Any, relation: Relation | None = None) -> list[Row]:
    """An event names no neighbours. Unless `relation` does, they are the ones that it implies."""
    names = set(_names(event))
    fixed_size = "SampledWithoutReplacementDpEvent" in names
    local = "RandomizedResponseDpEvent" in names
    if relation == "replace":
        return _EventReader("REPLACE_ONE", doubled=not fixed_size).rows(event)
    if relation is None and (fixed_size or (local and not names & _FOR_CLIPPED_SUMS)):
        return _EventReader("REPLACE_ONE").rows(event)
    blank = local or "SingleEpochTreeAggregationDpEvent" in names
    return _EventReader("REPLACE_SPECIAL" if blank else "ADD_OR_REMOVE_ONE").rows(event)


def accountant_rows(accountant: Any) -> list[Row]:
    """What one of dp-accounting's accountants has composed, under its own neighbours."""
    neighbours = accountant.neighboring_relation.name
    if neighbours not in ("ADD_OR_REMOVE_ONE", "REPLACE_ONE", "REPLACE_SPECIAL"):
        raise InputError(f"the neighbouring relation {neighbours} is not understood.")
    # Its PLD accountant takes a multiplier to be over the clip, its Rényi one over the sensitivity.
    doubled = neighbours == "REPLACE_ONE" and type(accountant).__name__ != "RdpAccountant"
    return _EventReader(neighbours, doubled).rows(accountant.ledger)


@dataclass(frozen=True)
class _EventReader:
    """Each method takes the fields of one kind of event, by their names."""

    neighbours: Neighbours
    doubled: bool = False  # The sensitivity is twice what the noise multiplier is relative to.

    @property
    def relation(self) -> Relation:
        return "replace" if self.neighbours == "REPLACE_ONE" else "add_remove"

    def rows(self, event: Any) -> list[Row]:
        rows = []
        for number, release in enumerate(self.read(event), 1):
            assumption = _ZERO_OUT if self.neighbours == "REPLACE_SPECIAL" else None
            if self.relation == "replace" and not (self.doubled or isinstance(release, Pure)):
                assumption = _UNDOUBLED
            rows.append(Row(release, number, relation=self.relation, assumption=assumption))
        return rows

    def read(self, event: Any) -> list[Release]:
        name = event_name(event) or type(event).__name__
        if name not in _METHODS:
            raise InputError(f"{name} cannot be priced. Describe it by another event or release.")
        if name in _NOT_FOR_REPLACING and self.relation == "replace":
            raise InputError(f"{name} cannot be priced together with replace-one neighbours.")
        method, fields = _METHODS[name], _fields(event)
        expected = set(method.__code__.co_varnames[1 : method.__code__.co_argcount])
        if unknown := fields.keys() ^ expected:
            raise InputError(f"the field {min(unknown)!r} of {name} is unknown or missing.")
        return method(self, **fields)

    def nothing(self) -> list[Release]:
        return []

    def non_private(self) -> list[Release]:
        return [NonPrivate()]

    def repeated(self, event: Any, count: int) -> list[Release]:
        times = checked_whole("count", count, 0)
        return [replace(each, count=each.count * times) for each in self.read(event) if times]

    def composed(self, events: Any) -> list[Release]:
        return [release for event in events for release in self.read(event)]

    def gaussian(self, noise_multiplier: float) -> list[Release]:
        if noise_multiplier == 0:
            return [NonPrivate()]
        return [Gaussian(noise_multiplier, 1 + self.doubled, relation=self.relation)]

    def laplace(self, noise_multiplier: float) -> list[Release]:
        if noise_multiplier == 0:
            return [NonPrivate()]
        return [Laplace(noise_multiplier, 1 + self.doubled, relation=self.relation)]

    def discrete_laplace(self, noise_parameter: float, sensitivity: int) -> list[Release]:
        # The mass goes as exp(−noise_parameter·|x|). dp-accounting takes 0 to mean no noise.
        if not checked("noise_parameter", noise_parameter, 0, LARGEST):
            return [NonPrivate()]
        return [DiscreteLaplace(1 / noise_parameter, sensitivity * (1 + self.doubled))]

    def zcdp(self, rho: float, xi: float) -> list[Release]:
        return [ZCDP(rho, xi) if rho else Pure(xi)]

    def randomized_response(self, noise_parameter: float, num_buckets: int) -> list[Release]:
        chance, k = checked("noise_parameter", noise_parameter, 0, 1), num_buckets
        if checked("num_buckets", k, 1, LARGEST) == 1:
            return []
        if not chance:
            return [NonPrivate()]
        epsilon = math.log1p(k * (1 - chance) / chance) * (1 + 1e-15)
        return [KaryRandomizedResponse(epsilon, k, zero_out=self.neighbours == "REPLACE_SPECIAL")]

    def mixture(
        self, standard_deviation: float, sensitivities: Any, sampling_probs: Any
    ) -> list[Release]:
        if standard_deviation == 0:
            return [NonPrivate()] if any(sensitivities) else []
        return [GaussianMixture(standard_deviation, sensitivities, sampling_probs)]

    def tree(self, noise_multiplier: float, step_counts: Any) -> list[Release]:
        # A row is in one leaf of one tree, and so in one noisy node of each level.
        counts = list(step_counts) if hasattr(step_counts, "__len__") else [step_counts]
        levels = max((checked_whole("step_counts", n, 0) for n in counts), default=0).bit_length()
        return [replace(each, count=levels) for each in self.gaussian(noise_multiplier) if levels]

    def poisson(self, sampling_probability: float, event: Any) -> list[Release]:
        rate, inner = checked("sampling_probability", sampling_probability, 0, 1), self.read(event)
        if not (rate and inner):
            return []
        first = inner[0]
        if len(inner) == first.count == 1 and isinstance(first, Laplace) and not first.sampled:
            return [replace(first, sampling_rate=rate)]
        # Under replace-one, only the PLD accountant prices this, and as a clipped sum.
        if (mu := _joint_mu(inner, "PoissonSampledDpEvent")) == math.inf:
            return [NonPrivate()]
        return [Gaussian(**self._clipped_sum((1 + self.doubled) / mu, rate))]

    def without_replacement(
        self, source_dataset_size: int, sample_size: int, event: Any
    ) -> list[Release]:
        name, inner = "SampledWithoutReplacementDpEvent", self.read(event)
        if self.relation != "replace":
            raise InputError(f"{name} is priced under replace-one neighbours only.")
        rows = checked_whole("source_dataset_size", source_dataset_size, 0)
        if not (checked("sample_size", sample_size, 0, rows) and inner):
            return []
        mu = _joint_mu(inner, name)
        return [NonPrivate() if mu == math.inf else SubsetGaussian(1 / mu, 1, sample_size / rows)]

    def truncated(
        self,
        dataset_size: int,
        sampling_probability: float,
        truncated_batch_size: int,
        noise_multiplier: float,
    ) -> list[Release]:
        if 0 in (dataset_size, sampling_probability, truncated_batch_size):
            return []
        if noise_multiplier == 0:
            return [NonPrivate()]
        fields = self._clipped_sum(noise_multiplier, sampling_probability)
        return [TruncatedGaussian(**fields, rows=dataset_size, largest_batch=truncated_batch_size)]

    def repeat_and_select(self, event: Any, mean: float, shape: float) -> list[Release]:
        return [RepeatAndSelect(self.read(event), mean, shape)]

    def _clipped_sum(self, noise_multiplier: float, rate: float) -> dict[str, Any]:
        replaced = self.relation == "replace"
        noise = {"scale": noise_multiplier, "sensitivity": 1 + replaced, "sampling_rate": rate}
        return noise | {"relation": self.relation, "clipped": replaced}


_METHODS: dict[str, Callable[..., list[Release]]] = {
    "NoOpDpEvent": _EventReader.nothing,
    "NonPrivateDpEvent": _EventReader.non_private,
    "SelfComposedDpEvent": _EventReader.repeated,
    "ComposedDpEvent": _EventReader.composed,
    "GaussianDpEvent": _EventReader.gaussian,
    "LaplaceDpEvent": _EventReader.laplace,
    "DiscreteLaplaceDpEvent": _EventReader.discrete_laplace,
    "ZCDpEvent": _EventReader.zcdp,
    "RandomizedResponseDpEvent": _EventReader.randomized_response,
    "MixtureOfGaussiansDpEvent": _EventReader.mixture,
    "SingleEpochTreeAggregationDpEvent": _EventReader.tree,
    "PoissonSampledDpEvent": _EventReader.poisson,
    "SampledWithoutReplacementDpEvent": _EventReader.without_replacement,
    "TruncatedSubsampledGaussianDpEvent": _EventReader.truncated,
    "RepeatAndSelectDpEvent": _EventReader.repeat_and_select,
}


def _fields(event: Any) -> dict[str, Any]:
    names = getattr(event, "_fields", None) or [
        a.name for a in getattr(event, "__attrs_attrs__", ())
    ]
    return {n: getattr(event, n) for n in names if n not in ("module_name", "class_name")}


def _names(event: Any) -> Iterator[str | None]:
    yield event_name(event)
    for inner in [event.event] if hasattr(event, "event") else getattr(event, "events", ()):
        yield from _names(inner)


def _joint_mu(releases: list[Release], sampler: str) -> float:
    """Gaussian noise on several statistics of one sample is Gaussian noise on one vector."""
    for release in releases:
        if type(release) not in (Gaussian, NonPrivate) or release.sampled:
            raise InputError(
                f"{sampler} cannot be priced around this {release.mechanism} event. It takes "
                "Gaussian events that are not sampled again or, if Poisson, one Laplace event."
            )
    return math.sqrt(2 * math.fsum(release.count * release.zcdp_rho() for release in releases))
