"""Headers that the settings give for an Agent Server."""

import re
from dataclasses import dataclass, field

from forensics.core.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Server:
    """The headers go to this URL and to paths under it. A value such as `env:NAME` is read from that variable."""

    url: str
    headers: dict[str, str] = field(hash=False, repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[^\s/@?#*]+(/[^\s?#]*)?", self.url, re.IGNORECASE):
            raise ConfigError('A [[servers]] table needs the whole address, such as url = "https://agents.example".')
        if not all(re.fullmatch(r"[\w-]+", name, re.ASCII) for name in self.headers):
            raise ConfigError(f"A header of {self.url} has a wrong name. Use only letters, digits and dashes.")
