"""Reads a Postgres address as an application would have it, and splits off its passwords."""

import re
from dataclasses import dataclass, field
from difflib import get_close_matches
from urllib.parse import quote, unquote

from forensics.core.errors import SourceError

_SCHEME = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)  # SQLAlchemy adds the driver
_KEYWORDS = re.compile(r"(?:\w+\s*=.*\s)?(?:host|hostaddr|dbname|user|port|password|service)\s*=", re.DOTALL)
_PAIR = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s\\])*))", re.DOTALL)

# What JDBC, asyncpg, Prisma and node-postgres call the options that matter to a reader.
_ALIASES = {"ssl": "sslmode", "currentschema": "search_path", "database": "dbname", "username": "user"}
_SSL_MODES = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}
_OURS = ("schema", "search_path")


@dataclass(frozen=True)
class PostgresAddress:
    conninfo: str  # for libpq, without the passwords
    schema: str | None = None
    password: str | None = field(default=None, repr=False)
    ssl_password: str | None = field(default=None, repr=False)  # of the client's key
    search_path: str | None = None
    ignored: tuple[str, ...] = ()  # options that only the application's own driver or pool knows

    @property
    def label(self) -> str:
        return self.conninfo.partition("?")[0] + (f"?schema={self.schema}" if self.schema else "")


def is_postgres(text: str) -> bool:
    return bool(_SCHEME.match(text) or _KEYWORDS.match(text))


def parse_address(text: str) -> PostgresAddress:
    scheme = _SCHEME.match(text)
    url, given = _split_url(text[scheme.end() :]) if scheme else (None, _split_keywords(text))
    options, ignored = _for_libpq(given)
    apart = {name: options.pop(name, None) or None for name in (*_OURS, "password")}
    ssl_password = options.pop("sslpassword", None)
    if url is None:
        conninfo = " ".join(f"{name}={_quoted(value)}" for name, value in options.items())
    else:
        query = "&".join(f"{name}={quote(value, safe='')}" for name, value in options.items())
        conninfo = f"{url}?{query}" if query else url
    return PostgresAddress(conninfo, ssl_password=ssl_password, ignored=ignored, **apart)


def _split_url(rest: str) -> tuple[str, dict[str, str]]:
    # People paste passwords with a bare @, / or ?. libpq would misread those and echo the pieces in its error.
    options_start = re.search(r"\?(?:password|user|host|options|ssl\w*|application_name)=", rest)
    at = rest.rfind("@", 0, options_start.start() if options_start else len(rest))
    user, _, password = rest[: max(at, 0)].partition(":")
    place, _, query = rest[at + 1 :].partition("?")
    pairs = [("password", password), *(option.partition("=")[::2] for option in query.split("&") if option)]
    return f"postgresql://{user + '@' if user else ''}{place}", {name: unquote(value) for name, value in pairs}


def _split_keywords(text: str) -> dict[str, str]:
    options, position = {}, 0
    while pair := _PAIR.match(text, position):
        options[pair[1]] = re.sub(r"\\(.)", r"\1", pair[2] or pair[3] or "")
        position = pair.end()
    if text[position:].strip():  # not shown, since it may be the rest of a password
        raise SourceError("That Postgres address is not all NAME=VALUE. Put a value that has spaces in single quotes.")
    return options


def _quoted(value: str) -> str:
    return value if re.fullmatch(r"[^\s'\\]+", value) else "'" + re.sub(r"(['\\])", r"\\\1", value) + "'"


def _for_libpq(given: dict[str, str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The options that libpq or we know, and the names of the others."""
    from psycopg.pq import Conninfo

    known = [*_OURS, *(option.keyword.decode() for option in Conninfo.get_defaults())]
    options: dict[str, str] = {}
    ignored = []
    # An alias comes first, so that `sslmode` wins over `ssl`.
    for spelling, value in sorted(given.items(), key=lambda option: option[0].lower() not in _ALIASES):
        name = _ALIASES.get(spelling.lower(), spelling.lower())
        if name == "sslmode":
            options[name] = _SSL_MODES.get(value.lower(), value.lower())
        elif name in known:
            options[name] = value
        elif near := get_close_matches(name, known, n=1, cutoff=0.85):
            raise SourceError(f"Postgres has no connection option `{spelling}`. Did you mean `{near[0]}`?")
        elif name.startswith(("ssl", "tls")) and value != "accept_invalid_certs":
            # Leaving it out could make the connection less safe than was asked.
            raise SourceError(f"Postgres has no connection option `{spelling}`. Use `sslmode` and `sslrootcert`.")
        elif value:  # a bare word may be the rest of a password with a & in it
            ignored.append(spelling)
    return options, tuple(ignored)
