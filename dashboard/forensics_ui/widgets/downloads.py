"""Download buttons. A file is made when its button is clicked, and sent with the page until the browser has saved it.

Streamlit's own button for a file that is made on request forgets the file after two reruns of any session. On a busy
machine that is sooner than the browser can fetch it.
"""

import json
import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.components.v2 import component

from forensics.core.text import name_suffix, safe_json
from forensics.core.values import to_json
from forensics.sizes.render.spreadsheet import to_csv

_saver = component("forensics_saver", js=Path(__file__).with_suffix(".js").read_text(encoding="utf-8"))


def file_name(*parts: object, suffix: str) -> str:
    """Join the parts into a safe file name. Thread ids and keys are stored text, and can hold anything."""
    stem = "-".join(re.sub(r"[^A-Za-z0-9_-]+", "_", str(part))[:60] + name_suffix(str(part)) for part in parts)
    return f"{stem}.{suffix}"


def download(label: str, name: str, make: Callable[[], str], *, key: str | None = None) -> None:
    def ask() -> None:
        st.session_state["download"] = secrets.token_hex(6), name, cache(make)

    st.button(label, key=key or f"download-{label}-{name}", icon=":material/download:", size="small", on_click=ask)


def send_download() -> None:
    """Send the file that was last asked for, unless the browser has saved it."""
    if "download" not in st.session_state:
        return
    token, name, make = st.session_state["download"]

    def forget() -> None:
        if st.session_state.get("download", [None])[0] == token:
            del st.session_state["download"]

    try:
        text = make().encode(errors="backslashreplace").decode()
    except Exception:
        forget()
        raise
    _saver(key=f"saver-{token}", data={"id": token, "name": name, "text": text}, on_saved_change=forget)


def download_json(label: str, name: Sequence[object], value: Callable[[], Any]) -> None:
    def make() -> str:
        return safe_json(json.dumps(to_json(value()), indent=2, ensure_ascii=False))

    download(label, file_name(*name, suffix="json"), make)


def download_table(name: str, header: Sequence[str], rows: Callable[[], Iterable[Sequence[Any]]]) -> None:
    download("CSV", file_name(name, suffix="csv"), lambda: to_csv(header, rows()), key=f"csv-{name}")
