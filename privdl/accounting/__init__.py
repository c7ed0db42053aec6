"""Arithmetic on releases. Knows nothing of data, storage or samplers.

Names load on first use, so that a ledger's budget and admission rule cost no NumPy import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from privdl.accounting.accountant import delta, delta_bounds, epsilon, epsilon_bounds
    from privdl.accounting.attacker import tradeoff
    from privdl.accounting.calibration import calibrate
    from privdl.accounting.reading import read_releases
    from privdl.accounting.releases import (
        ZCDP,
        Approximate,
        DiscreteGaussian,
        DiscreteLaplace,
        Gaussian,
        Laplace,
        Pure,
        Release,
    )
    from privdl.accounting.rows import Row
    from privdl.accounting.solving import Bounds
    from privdl.accounting.theorems import (
        adaptive_epsilon,
        advanced_epsilon,
        basic_epsilon,
        zcdp_epsilon,
    )

__all__ = [
    "ZCDP",
    "Approximate",
    "Bounds",
    "DiscreteGaussian",
    "DiscreteLaplace",
    "Gaussian",
    "Laplace",
    "Pure",
    "Release",
    "Row",
    "adaptive_epsilon",
    "advanced_epsilon",
    "basic_epsilon",
    "calibrate",
    "delta",
    "delta_bounds",
    "epsilon",
    "epsilon_bounds",
    "read_releases",
    "tradeoff",
    "zcdp_epsilon",
]

_HOMES = {
    "accountant": "delta delta_bounds epsilon epsilon_bounds",
    "attacker": "tradeoff",
    "calibration": "calibrate",
    "reading": "read_releases",
    "releases": "ZCDP Approximate DiscreteGaussian DiscreteLaplace Gaussian Laplace Pure Release",
    "rows": "Row",
    "solving": "Bounds",
    "theorems": "adaptive_epsilon advanced_epsilon basic_epsilon zcdp_epsilon",
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
