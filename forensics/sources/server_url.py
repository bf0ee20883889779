"""A server's URL as people paste it, with its secrets kept apart."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

_SECRET_OPTION = re.compile(r"pass|secret|token|properties|api_?key", re.IGNORECASE)
_OPTIONS_START = re.compile(r"(?:/[\w.-]*)?\?\w+=")
_HOST = re.compile(r"(?:[\w.-]+|\[[\w:]+\])(?::\d+)?")


@dataclass(frozen=True)
class ServerUrl:
    scheme: str
    host: str  # with its port; MongoDB may list several
    path: str  # without the first slash
    user: str
    password: str = field(repr=False)
    options: tuple[tuple[str, str], ...] = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "ServerUrl":
        scheme, _, rest = text.partition("://")
        # A pasted password may hold a bare @, / or ?. A driver would misread it, and echo the pieces in its error.
        at = rest.rfind("@")
        if (start := _OPTIONS_START.search(rest)) and start.start() < at:
            before = rest[: start.start()]
            if "@" in before or all(map(_HOST.fullmatch, before.split(","))):
                at = before.rfind("@")  # the last @ is in an option
        user, _, password = rest[: max(at, 0)].partition(":")
        place, _, query = rest[at + 1 :].partition("?")
        host, _, path = place.partition("/")
        pairs = (option.partition("=") for option in query.split("&") if option)
        options = tuple((name, unquote(value)) for name, _, value in pairs)
        return cls(scheme.lower(), host, path.strip("/"), unquote(user), unquote(password), options)

    @property
    def label(self) -> str:
        return f"{self.scheme}://{self.user + '@' if self.user else ''}{self.host}/{self.path}".removesuffix("/")

    def option(self, name: str) -> str | None:
        return dict(self.options).get(name) or None

    def for_driver(self, without: Iterable[str]) -> str:
        """Return the whole URL, properly escaped, without the options that are ours."""
        password = f":{quote(self.password, safe='')}" if self.password else ""
        login = f"{quote(self.user, safe='')}{password}@" if self.user or password else ""
        query = "&".join(f"{name}={quote(value, safe=':,/')}" for name, value in self.options if name not in without)
        return f"{self.scheme}://{login}{self.host}/{self.path}{'?' + query if query else ''}"

    def scrub(self, message: object) -> str:
        """Return a driver's message on one line, with no secret of this URL in it."""
        text = str(message)
        secrets = [self.password, *(value for name, value in self.options if _SECRET_OPTION.search(name))]
        for secret in filter(None, secrets):
            for spelling in (secret, quote(secret, safe="")):
                text = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", "***", text)
        return " ".join(text.split()).rstrip(".")
