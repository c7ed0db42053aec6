"""Noise: frozen values that both draw their noise and state its cost. No tables, no budgets."""

from privdl_mechanisms.discrete import DiscreteGaussian, DiscreteLaplace, Mechanism

__all__ = ["DiscreteGaussian", "DiscreteLaplace", "Mechanism"]
