"""Finds the store behind a URL's scheme: a file in this package, or a plug-in."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from forensics.core.errors import SourceError
from forensics.sources.rows import Source

ENTRY_POINTS = "forensics.sources"


def store_for(scheme: str) -> type[Source]:
    """Return the class for a scheme. `toy`, `toy+srv` and `toys` are in `sources/toy.py`, or an entry point."""
    scheme = scheme.lower()
    word = scheme.partition("+")[0]
    for name in (word, word.removesuffix("s")):  # a final s asks for TLS
        if name.isidentifier() and find_spec(f"{__package__}.{name}"):
            for found in vars(import_module(f"{__package__}.{name}")).values():
                if _is_store(found) and scheme in found.schemes:
                    return found
    return _plug_in(scheme)


def _is_store(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, Source)


def _plug_in(scheme: str) -> type[Source]:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS, name=scheme):
        try:
            found = entry.load()
        except SourceError:
            raise
        except Exception as error:
            raise SourceError(
                f"The plug-in for {scheme}:// ({entry.value}) cannot be loaded: {type(error).__name__}: {error}. "
                "Reinstall it, or tell its author."
            ) from error
        if not _is_store(found):
            raise SourceError(f"The plug-in for {scheme}:// ({entry.value}) is not a Source class. Tell its author.")
        return found
    raise SourceError(
        f"{scheme}:// sources are not supported. "
        "Pass a SQLite file, a Postgres, MongoDB, Redis or Agent Server URL, or install a plug-in for it."
    )


@contextmanager
def driver(store: str, extra: str, requirement: str) -> Iterator[None]:
    """Wraps the import of an optional driver, so that a missing one names its cure."""
    try:
        yield
    except ImportError:
        raise SourceError(
            f"Reading {store} needs its driver, from the `{extra}` extra. Install it with: pip install '{requirement}'"
        ) from None
