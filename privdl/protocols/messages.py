"""Passing a protocol's constants to its site half, which may run on another machine."""

from dataclasses import asdict
from typing import Any, TypeVar

from pydantic import TypeAdapter

from privdl.errors import validating

_T = TypeVar("_T")


def with_tuning(message: Any, tuning: Any) -> Any:
    """`message`, which is no dict, with the dataclass `tuning` unless that is the default."""
    return message if tuning == type(tuning)() else {"message": message, "tuning": asdict(tuning)}


def read_message(message: Any, form: TypeAdapter[Any], kind: type[_T]) -> tuple[Any, _T]:
    """The message and the tuning that `with_tuning` was given, checked against their types."""
    with validating("The message for a site half"):
        if not isinstance(message, dict):
            return form.validate_python(message), kind()
        tuning = TypeAdapter(kind).validate_python(message.get("tuning"))
        return form.validate_python(message.get("message")), tuning
