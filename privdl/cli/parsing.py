"""Two things that Typer lacks: options in groups, and a refusal of one that is given twice."""

from collections import Counter
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

from typer.core import TyperGroup


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with an option for each field of each parameter whose type is a dataclass."""
    own = signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    options: list[Parameter] = []
    for name, parameter in own.items():
        options += signature(groups[name]).parameters.values() if name in groups else [parameter]

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    flat = Signature([option.replace(kind=Parameter.KEYWORD_ONLY) for option in options])
    run.__signature__ = flat  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


class OnceEach(TyperGroup):
    """A group under which, at any depth, a single-valued option may be given only once."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        _refuse_repeats(self, ctx, args)
        return super().resolve_command(ctx, args)


def _refuse_repeats(command: Any, context: Any, args: list[str]) -> None:
    if not isinstance(command, TyperGroup):
        *_, given = command.make_parser(context).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and not (option.multiple or option.is_flag):
                context.fail(f"{option.opts[0]} takes one value, and is given {times} times.")
    elif args and (inner := command.get_command(context, args[0])):
        # Other faults are left for the real parse to report.
        within = inner.context_class(inner, context, args[0], resilient_parsing=True)
        _refuse_repeats(inner, within, args[1:])
