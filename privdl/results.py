"""What all results share: a table, JSON values and a display."""

import html
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from privdl.core.schema import Strict
from privdl.errors import validating
from privdl.writing import replacing


class BaseResult(ABC):
    """A subclass gives `to_dict` and a repr, and `records` if its table has several lines."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The result as JSON values."""

    def records(self) -> list[dict[str, Any]]:
        """The lines of `to_frame`, as dicts."""
        return [self.to_dict()]

    def to_frame(self) -> Any:
        """The result as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.records())

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'


class TableResult(BaseResult):
    """A result that people read as a table, with a note below it."""

    @abstractmethod
    def table(self) -> tuple[Sequence[str], Sequence[Sequence[str]]]:
        """Headings, and lines of text."""

    @property
    @abstractmethod
    def note(self) -> str:
        """What a reader of the table should know."""

    def __repr__(self) -> str:
        return f"{self._text_frame().to_string(index=False)}\n{self.note}"

    def _repr_html_(self) -> str:
        return f"{self._text_frame().to_html(index=False)}<p>{html.escape(self.note)}</p>"

    def _text_frame(self) -> Any:
        import pandas as pd

        headings, lines = self.table()
        return pd.DataFrame(lines, columns=headings)


class SavedResult(Strict, BaseResult):
    """A result that is kept as a JSON file. A subclass fixes `format`, and gives `__str__`."""

    format: str

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Open a file that `save` or the command line wrote."""
        with validating(f"{path} is not a {cls.__name__.lower()} that this version can read"):
            return cls.model_validate_json(Path(path).read_text("utf-8-sig"))

    def save(self, path: str | Path) -> None:
        """Write it as JSON, for `read` and the command line."""
        with replacing(path, self.format) as file:
            file.write(self.model_dump_json())

    def __repr__(self) -> str:
        return str(self)
