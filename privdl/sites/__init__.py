"""The only code that holds private rows: reading, exact sums, and the oracles."""

from privdl.sites.exact import ExactSite
from privdl.sites.notions import Distributional, ExampleLevel, Local
from privdl.sites.population import Population
from privdl.sites.simulated import SimulatedSite
from privdl.sites.site import Site
from privdl.sites.workers import Cluster

__all__ = [
    "Cluster",
    "Distributional",
    "ExactSite",
    "ExampleLevel",
    "Local",
    "Population",
    "SimulatedSite",
    "Site",
]
