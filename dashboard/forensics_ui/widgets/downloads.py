"""Download buttons. Each file is made when its button is clicked, and not on every rerun."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import streamlit as st

from forensics.core.text import name_suffix, safe_json
from forensics.core.values import to_json
from forensics.sizes.render.spreadsheet import to_csv

_TYPES = {"csv": "text/csv", "json": "application/json"}


def file_name(*parts: object, suffix: str) -> str:
    """Thread ids and keys are stored text, so only their plain characters are kept."""
    stem = "-".join(re.sub(r"[^A-Za-z0-9_-]+", "_", str(part))[:60] + name_suffix(str(part)) for part in parts)
    return f"{stem}.{suffix}"


def download(label: str, name: str, make: Callable[[], str], *, key: str | None = None) -> None:
    st.download_button(
        label,
        lambda: make().encode(errors="backslashreplace"),
        name,
        # Anything else is served as bytes, so that a browser saves it and never shows it.
        _TYPES.get(name.rpartition(".")[2], "application/octet-stream"),
        key=key,
        icon=":material/download:",
        size="small",
        on_click="ignore",
    )


def download_json(label: str, name: Sequence[object], value: Callable[[], Any]) -> None:
    def make() -> str:
        return safe_json(json.dumps(to_json(value()), indent=2, ensure_ascii=False))

    download(label, file_name(*name, suffix="json"), make)


def download_table(name: str, header: Sequence[str], rows: Callable[[], Iterable[Sequence[Any]]]) -> None:
    download("CSV", file_name(name, suffix="csv"), lambda: to_csv(header, rows()), key=f"csv-{name}")
