"""Noise: frozen values that both draw their noise and state its cost. No tables, no budgets."""

from privdl_mechanisms.discrete import GaussianMechanism, LaplaceMechanism, Mechanism

__all__ = ["GaussianMechanism", "LaplaceMechanism", "Mechanism"]
