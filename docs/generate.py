"""A MkDocs hook that makes the pages which are not kept in docs/.

Those are the repository's own top pages, and a reference from the help texts and docstrings.
"""

import inspect
import re
from pathlib import Path
from typing import get_type_hints

import griffe
from mkdocs.structure.files import File
from typer.main import get_command

import privdl
from privdl.cli.app import application
from privdl.protocols.registry import protocols

ROOT = Path(__file__).parents[1]
GROUP = re.compile(r"^(\w+(?:, \w+)+)((?: : .*)?$(?:\n    .*)*)", re.M)
COPIED = {
    "index.md": "README.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "ADULT.md": "privdl/demo/ADULT.md",
}


def on_files(files, config):
    pages = {name: copied(ROOT / source) for name, source in COPIED.items()}
    pages["commands.md"] = "\n".join(
        ["# Commands\n", *commands(get_command(application()), "privdl")]
    )
    pages["api/privdl.md"] = api(privdl) + results()
    for name in privdl.__all__:
        module = getattr(privdl, name)
        if inspect.ismodule(module) and hasattr(module, "__all__"):
            pages[f"api/{name}.md"] = api(module)
    pages["api/protocols.md"] += settings()
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))


def on_page_content(html, **_):
    """In a table, GitHub needs a backslash before | even in code, and Python-Markdown keeps it."""
    return re.sub(r"<td>.*?</td>", lambda cell: cell[0].replace("\\|", "|"), html)


class OneParameterEach(griffe.Extension):
    """Split the entry "a, b" in two, since Griffe would give b the type and the default of a."""

    def on_instance(self, *, obj, **_):
        if obj.docstring and "Parameters\n---" in obj.docstring.value:
            obj.docstring.value = GROUP.sub(self.split, obj.docstring.value)

    @staticmethod
    def split(group):
        rest = group[2].removeprefix(" : optional")
        return "\n".join(name + rest for name in group[1].split(", "))


def copied(path):
    """A page from outside docs/, with its links as the site needs them."""
    text = re.sub(r"\]\((docs|privdl/demo)/", "](", path.read_text("utf-8"))
    return re.sub(r"\[([^]]+)\]\(notebooks[^)]*\)", r"\1", text)


def commands(command, name, parent=None):
    """The help of `command`, or of each command under it."""
    context = command.context_class(command, info_name=name, parent=parent, terminal_width=84)
    if not hasattr(command, "commands"):
        yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
        return
    for word, each in command.commands.items():
        yield from commands(each, word, context)


def api(module):
    lines = [f"# {module.__name__}\n\n{inspect.getdoc(module)}\n"]
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        elsewhere = module is not privdl and getattr(privdl, name, None) is value
        if (inspect.isclass(value) or inspect.isfunction(value)) and not elsewhere:
            lines.append(entry(value, name))
    return "\n".join(lines)


def results():
    """The classes that privdl's functions return, where it has no name of its own for them."""
    values = [getattr(privdl, name) for name in privdl.__all__]
    kinds = {get_type_hints(each)["return"] for each in values if inspect.isfunction(each)}
    unnamed = sorted(kinds.difference(values), key=lambda kind: kind.__name__)
    return "\n".join(entry(kind, f"{kind.__name__} (a result)") for kind in unnamed)


def settings():
    """Each name that `--protocol` takes, with the settings that `--set` takes."""
    lines = ["\n## Protocols by name\n", "| name | learns | settings, with defaults |", "|-|-|-|"]
    for name, kind in sorted(protocols().items()):
        fields = ", ".join(
            f"`{key}`" if field.is_required() or not plain(field) else f"`{key}={field.default}`"
            for key, field in kind.model_fields.items()
            if key != "tuning"  # The constants that benchmarks vary.
        )
        lines.append(f"| `{name}` | {inspect.getdoc(kind).splitlines()[0]} | {fields} |")
    return "\n".join(lines)


def plain(field):
    return isinstance(field.default, int | float | str)


def entry(value, title):
    options = f"    options: {{ heading: {title}, toc_label: {title} }}"
    return f"\n::: {value.__module__}.{value.__name__}\n{options}\n"
