"""The installed protocols and site halves, by name.

Each sub-package of `privdl.protocols` lists its own in `PROTOCOLS` and `SITE_HALVES`.
"""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import Any

import privdl.protocols
from privdl.errors import InputError
from privdl.protocols.protocol import Protocol
from privdl.queries import SiteHalf


@cache
def _listed(attribute: str) -> dict[str, Any]:
    packages = (m.name for m in pkgutil.iter_modules(privdl.protocols.__path__) if m.ispkg)
    modules = (importlib.import_module(f"privdl.protocols.{name}") for name in packages)
    return {item.name: item for module in modules for item in getattr(module, attribute, ())}


def protocols() -> Mapping[str, type[Protocol]]:
    return _listed("PROTOCOLS")


def site_halves() -> Mapping[str, SiteHalf]:
    return _listed("SITE_HALVES")


def protocol_type(name: str) -> type[Protocol]:
    if name not in protocols():
        raise InputError(f"No protocol is named {name!r}. There are: {', '.join(protocols())}.")
    return protocols()[name]


def protocol_named(name: str, settings: Mapping[str, Any] | None = None) -> Protocol:
    return protocol_type(name)(**settings or {})
