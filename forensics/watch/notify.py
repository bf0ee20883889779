"""An alert, its text, and sending it through Apprise."""

import os
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Literal
from urllib.parse import unquote

import xxhash
from msgspec import Struct

from forensics.core.errors import ConfigError
from forensics.core.times import show_time
from forensics.core.wording import count

Event = Literal["new", "returned", "grown", "source-down", "source-back"]
_HEADINGS = {
    "new": "New {severity}",
    "returned": "Back again",
    "grown": "Growing sharply",
    "source-down": "Cannot check",
    "source-back": "Checking again",
}
_LONGEST_NAME = 80
_SECONDS_TO_ANSWER = 30  # Apprise waits 4, and a slower webhook would be sent the same alert at every poll


class Alert(Struct, frozen=True, kw_only=True):
    """It holds no state values. An alert about the source itself has no finding."""

    event: Event
    at: datetime  # when the watch noticed
    source: str
    cause: str
    id: str | None = None  # of the finding
    title: str | None = None
    check: str | None = None
    severity: str | None = None
    key: str | None = None
    node: str | None = None
    affected: int | None = None  # threads
    exposed: int | None = None
    first_seen: datetime | None = None
    last_seen: datetime | None = None
    remark: str | None = None
    link: str | None = None


def inert(name: str) -> str:
    """A name with nothing left that Slack, Teams, Discord or a mail reader takes for a mention, a link or markup."""
    plain = re.sub(r"[^\w =/,.-]|(?<![^\W_])[_/]|_(?![^\W_])", "?", name[:_LONGEST_NAME])
    return re.sub(r"\.(?=[^\W\d]|\d+\.\d+\.\d)", "․", plain)  # a look-alike, since example.com would become a link


def _source_name(label: str) -> str:
    """A server's address would be garbled by `inert`, so it is put in words, such as "agents on db-1"."""
    if url := re.fullmatch(r"[\w+]+://(?:[^/]*@)?([^/?]*)/?([^?]*)(?:\?schema=(.*))?.*", label):
        host, database, schema = re.sub(r":\d+", "", url[1]).strip("[]"), url[2].strip("/"), url[3]
    elif "=" in label and (options := dict(re.findall(r"\b(host|dbname|schema)=([^\s?]+)", label))):
        host, database, schema = (options.get(name, "") for name in ("host", "dbname", "schema"))
    else:
        return inert(label)
    place = " on ".join(inert(unquote(part)) for part in (database, host) if part)
    return f"schema {inert(schema)} of {place}" if schema else place or "the database"


def _sentence(text: str) -> str:
    """Make a sentence with names in backticks inert. A name may hold a backtick itself, so no part is trusted."""
    return "".join(
        f"“{inert(part)}”" if n % 2 else re.sub(r"[^\s();]+", _word, part.replace("\n", " "))
        for n, part in enumerate(text.split("`"))
    )


def _word(word: re.Match[str]) -> str:
    return word[0] if re.fullmatch(r"\d+(:\d+)+|[A-Za-z']+:?", word[0]) else inert(word[0])


def alert_text(alert: Alert) -> tuple[str, str]:
    """Its title and body, as plain text."""
    heading = _HEADINGS[alert.event].format(severity=alert.severity)
    if alert.id is None:
        # The error may name hosts, paths and roles, which a chat channel has no need of.
        body = "Its faults go unreported until this is cured. The log of forensics watch has the error."
        return f"{heading}: {_source_name(alert.source)}", body if alert.event == "source-down" else alert.cause
    lines = [_sentence(alert.cause)]
    if alert.affected:
        lines.append(
            f"Affected: {alert.affected:,} of {count(alert.exposed or 0, 'exposed thread')}. "
            f"First seen {show_time(alert.first_seen)}, last seen {show_time(alert.last_seen)} UTC."
        )
    lines += [_sentence(alert.remark)] if alert.remark else []
    lines.append(f"Finding {alert.id}: {alert.link}")
    return f"{heading}: {inert(alert.title or '')} in {_source_name(alert.source)}", "\n".join(lines)


class Destination:
    """One Apprise URL. It usually holds a token, so only its scheme and a digest are ever shown or stored."""

    def __init__(self, url: str, number: int) -> None:
        try:
            import apprise
        except ImportError:
            raise ConfigError(
                "Sending alerts needs Apprise, from the `notify` extra. Install it with: pip install apprise"
            ) from None
        url = url.strip()
        if url.startswith("env:"):  # keeps the token off the command line
            name, url = url[4:], os.environ.get(url[4:], "").strip()
            if not url:
                raise ConfigError(f"The environment variable {name} is not set. Set it to an Apprise URL.")
        self.id = xxhash.xxh3_64_hexdigest(url.encode(errors="replace"))
        scheme = re.match(r"\w{1,20}://", url)
        self.label = f"destination {number}" + (f" ({scheme[0]}…)" if scheme else "")
        self._service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Checkpoint Forensics"))
        if not self._service.add(url):
            raise ConfigError(
                f"Apprise does not accept {self.label}. Use a URL such as slack://A/B/C, mailtos://user:password@host, "
                "or jsons://host/path for a webhook at https://host/path."
            )
        if not re.search(r"[?&]rto=", url):
            for service in self._service:
                service.socket_read_timeout = _SECONDS_TO_ANSWER

    def send(self, alert: Alert) -> bool:
        title, body = alert_text(alert)
        kind = "success" if alert.event == "source-back" else "warning" if alert.severity == "warning" else "failure"
        return bool(self._service.notify(body, title, notify_type=kind, body_format="text"))


def destinations(urls: Sequence[str]) -> list[Destination]:
    return [Destination(url, number) for number, url in enumerate(dict.fromkeys(urls), 1)]
