"""The sources that this server can open, by the short names that links use."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import streamlit as st

from forensics.config.settings import Settings
from forensics.core.errors import NotFoundError, SourceError
from forensics.investigation import Investigation
from forensics.sources import SeveralDatabasesError, databases_in
from forensics.sources.postgres_url import is_postgres, parse_address
from forensics.ui.bundled import SAMPLE_DATABASE
from forensics_ui.startup import Startup, startup

SAMPLES = "samples"


@dataclass
class Catalogue:
    start: Startup
    _locations: dict[str, str] = field(default_factory=dict, repr=False)  # a location may hold a password
    _opened: dict[tuple[str, bool], Investigation] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The first is the default."""
        return list(self._locations)

    def add(self, location: str) -> str:
        """List a source, and the databases in it if it is a folder. Returns its name."""
        for name, known in list(self._locations.items()):
            if known == location:
                return name
        name = next(name for name in _names_for(location, len(self._locations)) if name not in self._locations)
        self._locations[name] = location
        with suppress(OSError, ValueError, RuntimeError):  # it is no folder; opening it says what else is wrong
            inside = databases_in(Path(location).expanduser().resolve())
            if len(inside) > 1:  # a folder with one is opened as that one
                for database in inside:
                    self.add(str(database))
        return name

    def add_typed(self, location: str) -> str:
        """A source that a visitor typed is listed only once it is known to open."""
        if self.start.shared:
            raise SourceError("This server is shared, so it opens only the sources that it was started with.")
        with suppress(SeveralDatabasesError):
            self._open(location, reveal=False)
        return self.add(location)

    def open(self, name: str, *, reveal: bool) -> Investigation:
        if name not in self._locations:
            cure = "Choose one in the sidebar." if self.start.shared else "Open it in the sidebar, then use the link."
            raise NotFoundError(f"This link is for the source {name!r}, which is not open here. {cure}")
        if (name, reveal) not in self._opened:
            self._opened[name, reveal] = self._open(self._locations[name], reveal=reveal)
        return self._opened[name, reveal]

    def close(self, name: str) -> None:
        """The next use opens it afresh, in case another file has taken its place."""
        for reveal in (False, True):
            self._opened.pop((name, reveal), None)

    def holds_samples(self, name: str) -> bool:
        with suppress(OSError, ValueError):
            return SAMPLE_DATABASE.samefile(self._locations[name])
        return False

    def _open(self, location: str, *, reveal: bool) -> Investigation:
        return Investigation(location, reveal=reveal, settings=Settings.load(self.start.settings))


def _names_for(location: str, taken: int) -> list[str]:
    """Names to try, shortest first. None has a host, a user or a password in it."""
    text = location.strip().strip("\"'")
    if text == str(SAMPLE_DATABASE):
        names = [SAMPLES]
    elif is_postgres(text):
        database = re.search(r"(?:dbname\s*=\s*|://[^/]*/)([\w.-]+)", parse_address(text).label)
        names = [database[1] if database else "postgres"]
    elif re.search(r":.*@|password\s*=", text):  # a mistyped URL
        names = ["source"]
    else:
        path = Path(text.removeprefix("env:"))
        names = [path.name or "folder", f"{path.parent.name}/{path.name}".lstrip("/") or "folder"]
    return [*names, f"{names[0]}-{taken + 1}"]


def catalogue() -> Catalogue:
    return _catalogue(startup())


@st.cache_resource(max_entries=1, show_spinner=False, hash_funcs={Startup: hash})
def _catalogue(start: Startup) -> Catalogue:
    listed = Catalogue(start)
    for location in start.sources:
        listed.add(location)
    if not (start.shared and start.sources):
        listed.add(str(SAMPLE_DATABASE))
    return listed
