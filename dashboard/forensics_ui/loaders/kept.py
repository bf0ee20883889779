"""What a visitor typed or uploaded, kept by the server under a token that the address can carry.

A link then names only what someone already gave this server through its own forms, so it can bring no path or code.
"""

import secrets
import threading
from typing import TypeVar

import streamlit as st

T = TypeVar("T")


class Kept:
    def __init__(self, most: int = 200) -> None:
        self._most = most
        self._values: dict[str, object] = {}
        self._lock = threading.Lock()

    def keep(self, value: object) -> str:
        with self._lock:
            token = next((token for token, known in self._values.items() if known == value), secrets.token_hex(6))
            self._values.pop(token, None)
            self._values[token] = value  # at the end, so that the oldest go first
            for old in list(self._values)[: -self._most]:
                del self._values[old]
            return token

    def find(self, token: str | None, kind: type[T]) -> T | None:
        value = self._values.get(token or "")
        return value if isinstance(value, kind) else None


@st.cache_resource(show_spinner=False)
def kept() -> Kept:
    return Kept()
