"""What every part of a query shares: it is frozen, validated, plain data with a stable key."""

import hashlib
from collections.abc import Iterator
from dataclasses import field
from functools import cached_property
from typing import Any, TypeVar, dataclass_transform

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass
from pydantic_core import to_json

from privdl.errors import InputError
from privdl.queries.schema import Schema

MAX_DEPTH = 40
MAX_NODES = 100_000
MAX_CELLS = 1_000_000  # In one partition, and in one answer.

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def node(cls: type[_T]) -> type[_T]:
    config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
    made: Any = dataclass(cls, frozen=True, config=config)
    return made


class Node:
    __dataclass_fields__: Any

    def check(self, schema: Schema) -> None:
        """Refuse this node if it does not fit `schema`. Its children have been checked."""

    def children(self) -> Iterator["Node"]:
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            if isinstance(value, Node):
                yield value
            elif isinstance(value, tuple) and value and isinstance(value[0], Node):
                yield from value

    def walk(self) -> list["Node"]:
        """Every node, children first. Refuses a tree past the limits before doing that work."""
        found: list[Node] = []
        level: list[Node] = [self]
        for _ in range(MAX_DEPTH):
            found += level
            below: list[Node] = []
            for part in level:
                below.extend(part.children())
                if len(found) + len(below) > MAX_NODES:
                    raise InputError(f"An expression may have at most {MAX_NODES:,} parts.")
            if not below:
                return found[::-1]
            level = below
        raise InputError(f"An expression may be nested at most {MAX_DEPTH} deep.")

    def validate(self, schema: Schema) -> None:
        """Refuse, from public facts alone, all that could fail on some table."""
        for part in self.walk():
            part.check(schema)

    @cached_property
    def json(self) -> str:
        return to_json(self).decode()

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.json.encode()).hexdigest()
