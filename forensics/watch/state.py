"""What a watch has reported, and has still to deliver. It is one JSON file, replaced in one step."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import msgspec
import xxhash
from filelock import FileLock, Timeout
from msgspec import Struct
from platformdirs import user_state_path

from forensics.core.errors import ConfigError
from forensics.watch.notify import Alert

FORMAT, VERSION = "checkpoint-forensics/watch", 1
_LARGEST = 100_000_000


class Reported(Struct, frozen=True, kw_only=True):
    """What is remembered of one finding."""

    latest: datetime  # its latest occurrence that has been looked at
    began: datetime  # its first occurrence, or the first since it last came back
    alerted: datetime  # its latest occurrence at the time of the last alert
    pace: int  # the threads that it affected in its busiest hour, at that time
    gone: bool = False  # a later check did not find it


class Pending(Struct):
    alert: Alert
    to_send: bool  # whether the watch that raised it had destinations
    printed: bool = False
    sent_to: list[str] = []  # the ids of the destinations that have it


class State(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    source: str = ""  # its label
    checked: str = ""  # a digest of the source's revision and the settings, at the last full poll
    check_again_at: datetime | None = None  # even if nothing changes
    down: bool = False
    reported: dict[str, Reported] = {}  # by finding id
    faults: dict[str, list[str]] = {}  # by finding id: digests of its occurrences, to know them again once pruned
    unread: int = 0  # threads that the last full poll could not check
    outbox: list[Pending] = []


def default_state_path(location: str) -> Path:
    """The state file for a source. Its name needs no connection, and stays the same when the password changes."""
    text = location.strip()
    if text.startswith("env:"):
        text = os.environ.get(text[4:], text).strip()
    if re.search(r"://|\w=|^env:", text):
        name = re.sub(r":(?!//)[^@]*@|password\s*=\s*[^\s&]+", "", text)
    else:
        name = os.path.realpath(os.path.expanduser(text))  # noqa: PTH111 (Path's raises on ~nobody)
    return user_state_path("checkpoint-forensics") / f"watch-{xxhash.xxh3_64_hexdigest(os.fsencode(name))}.json"


class StateFile:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._saved = b""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the file against a second watch, which would repeat every alert. A killed holder frees the lock."""
        lock = FileLock(f"{self.path}.lock", timeout=0)
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise ConfigError(
                f"Another watch is using {self.path}. Stop it, or give this one its own --state."
            ) from None
        except OSError as error:
            raise self._unusable(error) from None
        try:
            yield
        finally:
            lock.release()

    def load(self) -> State | None:
        """None if there is no file yet. A file that is not ours, or is damaged, is never overwritten."""
        cure = "Give --state another path, or delete the file to have every finding reported again."
        try:
            if not (size := self.path.stat().st_size):
                return None  # made beforehand, as by `mktemp`
            found = msgspec.json.decode(self.path.read_bytes()) if size < _LARGEST else None
            if not isinstance(found, dict) or found.get("format") != FORMAT:
                raise ConfigError(f"{self.path} is not the state file of a watch. Give --state another path.")
            if found.get("version") != VERSION:
                raise ConfigError(
                    f"{self.path} has version {found.get('version')!r}, and this release reads version {VERSION}. "
                    "Upgrade checkpoint-forensics, or give --state another path."
                )
            return msgspec.convert(found, State)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(error) from None
        except (msgspec.MsgspecError, UnicodeError):
            raise ConfigError(f"{self.path} is damaged, or is not the state file of a watch. {cure}") from None

    def save(self, state: State) -> None:
        data = msgspec.json.format(msgspec.json.encode(state))
        if data == self._saved:
            return
        draft = Path(f"{self.path}.new")
        try:
            with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        except OSError as error:
            raise self._unusable(error) from None
        self._saved = data

    def _unusable(self, error: OSError) -> ConfigError:
        return ConfigError(
            f"Cannot keep the watch's state in {self.path}: {error.strerror}. Give --state another path."
        )
