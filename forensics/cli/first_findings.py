"""What `check` prints to stderr while a long scan goes on."""

from forensics.cli.output import warn
from forensics.core.text import one_line
from forensics.core.wording import count
from forensics.scan.findings import CheckResult

_MOST_AT_ONCE = 5


class FirstFindings:
    """Prints findings as they are first seen, and notes only the first time. The result on stdout replaces them."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def __call__(self, so_far: CheckResult) -> None:
        new = [found for found in so_far.findings if found.id not in self._shown]
        new = [found for found in new if found.severity != "note" or not self._shown][:_MOST_AT_ONCE]
        if not new:
            return
        title = "More findings" if self._shown else "First findings"
        warn(f"{title}, from {count(so_far.threads, 'thread')}. The scan goes on, so they may change.")
        for found in new:
            where = found.threads[0] if found.threads else "the code"
            warn(one_line(f"  {found.severity} {found.title} in {where}: {found.summary}"))
        self._shown.update(found.id for found in new)
