"""The newest checkpoint format and langgraph release that we have tested."""

import re
from functools import lru_cache

NEWEST_FORMAT = 4
NEWEST_RELEASE = (1, 3)
_ADVICE = "so it may be misread. Upgrade checkpoint-forensics."


def newer_format(version: int) -> str:
    return f"Checkpoint format {version} is newer than the {NEWEST_FORMAT} that this release was tested with, {_ADVICE}"


@lru_cache(maxsize=64)
def newer_release(release: str) -> str | None:
    """A notice, if the langgraph release that an Agent Server noted in the metadata is newer than we have tested."""
    numbers = re.match(r"(\d{1,4})\.(\d{1,4})", release)
    if not numbers or (int(numbers[1]), int(numbers[2])) <= NEWEST_RELEASE:
        return None
    tested = ".".join(map(str, NEWEST_RELEASE))
    return f"Data from langgraph {numbers[0]} is newer than the {tested} that this release was tested with, {_ADVICE}"
