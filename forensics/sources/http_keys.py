"""Decides which keys and headers go to an Agent Server."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forensics.config.servers import Server
from forensics.core.errors import SourceError
from forensics.sources.server_url import ServerUrl

KEY_VARIABLES = ("LANGGRAPH_API_KEY", "LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")  # in the order that the SDK tries
AUTHORIZATION_VARIABLE = "FORENSICS_AUTHORIZATION"
_LANGCHAINS_HOSTS = re.compile(r"(?:[a-z0-9-]+\.)+langgraph\.app(?::443)?")
_LANGSMITH_PREFIXES = ("lsv2_", "ls__")


class Login(NamedTuple):
    headers: dict[str, str]
    key_from: str | None  # where `x-api-key` came from
    withheld: str | None  # a variable with a LangSmith key that this server may not have


def login_for(url: ServerUrl, servers: Sequence[Server], environment: Mapping[str, str]) -> Login:
    """Choose the headers for a server. A LangSmith key goes only to LangChain's hosts, or where the settings say."""
    keys = {name: key for name in KEY_VARIABLES if (key := _cleaned(environment.get(name, "")))}
    allowed = [name for name, key in keys.items() if is_langchains(url) or not _is_langsmith_key(name, key)]
    key_from = next(iter(allowed), None)
    headers = {
        "x-api-key": _header(key_from, environment) if key_from else "",
        "authorization": _header(AUTHORIZATION_VARIABLE, environment),
    }
    configured = _configured(url, servers, environment)
    if "x-api-key" in configured:
        key_from = "the settings"
    withheld = None if key_from else next(iter(keys), None)
    return Login({name: value for name, value in (headers | configured).items() if value}, key_from, withheld)


def is_langchains(url: ServerUrl) -> bool:
    return url.scheme == "https" and url.host.isascii() and bool(_LANGCHAINS_HOSTS.fullmatch(url.host.lower()))


def _is_langsmith_key(variable: str, key: str) -> bool:
    return variable != KEY_VARIABLES[0] or key.startswith(_LANGSMITH_PREFIXES)


def _configured(url: ServerUrl, servers: Sequence[Server], environment: Mapping[str, str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for server in servers:
        if _address(url).startswith(_address(ServerUrl.parse(server.url))):
            headers |= {name.lower(): _resolved(name, value, environment) for name, value in server.headers.items()}
    return headers


def _address(url: ServerUrl) -> str:
    """Normalise a URL for comparing. The final slash keeps a host or a path from matching a longer one."""
    host = url.host.lower().removesuffix(":443" if url.scheme == "https" else ":80")
    return f"{url.scheme}://{host}/{url.path}".removesuffix("/") + "/"


def _resolved(name: str, value: str, environment: Mapping[str, str]) -> str:
    if not value.startswith("env:"):
        return _checked(f"The header {name} in the settings", value.strip())
    if found := _header(value[4:], environment):
        return found
    raise SourceError(f"The settings take the header {name} from {value[4:]}, which is not set. Set that variable.")


def _header(variable: str, environment: Mapping[str, str]) -> str:
    return _checked(variable, _cleaned(environment.get(variable, "")))


def _cleaned(value: str) -> str:
    return value.strip().strip("\"'")


def _checked(origin: str, value: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise SourceError(f"{origin} holds a character that a header cannot. Copy the key again.")
    return value
