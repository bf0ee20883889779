"""The JSON of an exported packet."""

from pathlib import Path
from typing import Any


def export_json(packet: Path, test: Path | None, notice: str, verdicts: dict[str, str]) -> dict[str, Any]:
    """`verdicts` holds the test's verdict on the `candidate`, and on the `baseline` if one was given."""
    return {"packet": str(packet), "test": test and str(test), "notice": notice, "verdicts": verdicts}
