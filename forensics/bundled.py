"""Where the dashboard and the samples are: inside the package when installed, beside it in a clone."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def _find(installed: str, cloned: str) -> Path:
    return _PACKAGE / installed if (_PACKAGE / installed).is_dir() else _PACKAGE.parent / cloned


DASHBOARD = _find("_dashboard", "dashboard") / "app.py"
SAMPLES = _find("_samples", "sample_checkpoints")
SAMPLE_DATABASE = SAMPLES / "support_desk.sqlite"
