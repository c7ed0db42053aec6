"""The main job on bundled data: make sites, train, compare, audit, and write a report."""

from privdl.demo.data import load_adult

__all__ = ["load_adult"]
