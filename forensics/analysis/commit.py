"""The git commit that a thread's metadata names: what `--baseline-ref recorded` stands for."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from forensics.core.errors import ConfigError
from forensics.core.model import History
from forensics.core.wording import names

RECORDED = "recorded"
# Only a hash, alone or as `git describe` and version strings end in one. Stored text must not choose a branch to run.
_HASH = re.compile(r"(?:.*[-+]g?)?([0-9a-f]{7,40})(?:[-.]dirty)?", re.IGNORECASE)
_SAYS_COMMIT = re.compile(r"commit|(?<![a-z])sha(?![a-z])", re.IGNORECASE)


def commit_in(metadata: Mapping[str, Any], release_keys: Sequence[str]) -> str | None:
    """Find a commit hash in metadata. Under a release key, digits alone are taken for a date or a build number."""
    for key in (*filter(_SAYS_COMMIT.search, metadata), *release_keys):
        value = metadata.get(key)
        found = _HASH.fullmatch(value.strip()) if isinstance(value, str) and len(value) < 200 else None
        if found and (_SAYS_COMMIT.search(key) or not found[1].isdigit()):
            return found[1].lower()
    return None


def recorded_commit(history: History, release_keys: Sequence[str], checkpoint_id: str | None = None) -> str:
    """Return the commit recorded at the given checkpoint, or else at the thread's last failure, or else at its end."""
    wanted = [c for c in history.checkpoints if c.id == checkpoint_id]
    failed = [c for c in history.main_line if any(task.failed for task in c.tasks)]
    checkpoint = (wanted or failed or [history.latest])[-1]
    if commit := commit_in(checkpoint.metadata, release_keys):
        return commit
    has = f"only {names(checkpoint.metadata, 10)}" if checkpoint.metadata else "nothing"
    raise ConfigError(
        f"Thread {history.thread_id} names no git commit: its metadata holds {has}. Give a git ref in place of "
        '`recorded`. To record one, invoke the graph with {"metadata": {"git_commit": COMMIT}} in its config.'
    )
