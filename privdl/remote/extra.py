"""The optional packages behind remote sites."""

from importlib.util import find_spec

from privdl.errors import InputError


def require(*packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise InputError(
            f"Remote sites need {' and '.join(missing)}. Install the extra `serve`: "
            "pip install 'privdl[serve]'."
        )
