"""Splits the password off a Postgres URL, so that nothing else ever holds it."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

_SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)  # SQLAlchemy adds the driver
_KEYWORDS = re.compile(r"(?:host|hostaddr|dbname|user|port|password|service)\s*=")
_KEYWORD_PASSWORD = re.compile(r"\bpassword\s*=\s*(?:'((?:\\.|[^'])*)'|(\S*))")


@dataclass(frozen=True)
class PostgresAddress:
    conninfo: str  # for libpq, without the password
    schema: str | None = None
    password: str | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        return self.conninfo.partition("?")[0] + (f"?schema={self.schema}" if self.schema else "")


def is_postgres(text: str) -> bool:
    return bool(_SCHEME.match(text) or _KEYWORDS.match(text))


def parse_address(text: str) -> PostgresAddress:
    scheme = _SCHEME.match(text)
    if not scheme:
        found = _KEYWORD_PASSWORD.search(text)
        password = found and (found[2] or re.sub(r"\\(.)", r"\1", found[1] or ""))
        return PostgresAddress(" ".join(_KEYWORD_PASSWORD.sub("", text).split()), None, password or None)

    # People paste passwords with a bare @, / or ?. libpq would misread those and echo the pieces in its error.
    rest = text[scheme.end() :]
    options_start = re.search(r"\?(?:password|user|host|options|ssl\w+|application_name)=", rest)
    at = rest.rfind("@", 0, options_start.start() if options_start else len(rest))
    user, _, password = rest[: max(at, 0)].partition(":")
    place, _, query = rest[at + 1 :].partition("?")
    options = dict(option.partition("=")[::2] for option in query.split("&") if option)
    password = options.pop("password", password)
    schema = options.pop("schema", None)
    query = "&".join(f"{name}={value}" for name, value in options.items())
    conninfo = f"postgresql://{user + '@' if user else ''}{place}{'?' + query if query else ''}"
    return PostgresAddress(conninfo, schema and unquote(schema), unquote(password) or None)
