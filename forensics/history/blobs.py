"""Opens stored blobs: decrypts them, and slices a checkpoint into its channels without decoding those."""

import json
import os
from typing import Any

import msgspec
from msgspec import Raw

from forensics.core.errors import SourceError
from forensics.core.values import Unreadable
from forensics.sources.cipher import KEY_VARIABLE, decrypt
from forensics.sources.rows import NOT_GIVEN

MAX_BYTES = 512 * 2**20
MAX_DEPTH = 200
TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."
# What malformed bytes can raise, in a parser or in the code that reads its result.
MALFORMED = (msgspec.MsgspecError, ValueError, TypeError, LookupError, OverflowError, RecursionError)


class UnreadableError(Exception):
    def __init__(self, kind: str, reason: str) -> None:
        self.value = Unreadable.because(kind, reason)


class Envelope(msgspec.Struct, gc=False):
    """A checkpoint whose values are still encoded."""

    channel_versions: dict[str, str | int | float | None]
    versions_seen: dict[str, dict[str, str | int | float | None]] = {}
    channel_values: dict[str, Raw] = {}
    pending_sends: list[Raw] | None = None
    updated_channels: list[str] | None = None
    ts: str = ""
    v: int = 1


_msgpack_envelope = msgspec.msgpack.Decoder(Envelope).decode
_json_envelope = msgspec.json.Decoder(Envelope).decode


def unwrap(kind: str, data: bytes) -> tuple[str, bytes]:
    """The blob's real encoding and plain bytes."""
    if len(data) > MAX_BYTES:
        raise UnreadableError("undecodable", f"It is {len(data):,} bytes, over the limit of {MAX_BYTES // 2**20} MB.")
    if kind == "msgpack":
        return kind, data
    if "+" in kind:
        kind, _, cipher = kind.partition("+")
        data = _decrypt(cipher, data)
    if not kind:  # langgraph 0.1 has no tags
        kind = "pickle" if data.startswith(b"\x80") else "json"
    if kind == "pickle":
        raise UnreadableError("pickle", "It was stored with pickle, which is never loaded because that can run code.")
    if kind == NOT_GIVEN:
        raise UnreadableError(kind, "The API shows only the keys of one deployed graph. Read its database.")
    if kind not in ("msgpack", "json", "null", "bytes", "bytearray", "empty"):
        raise UnreadableError("undecodable", f"A custom serializer wrote it, with the type {kind[:40]!r}.")
    return kind, data


def slice_checkpoint(kind: str, data: bytes) -> tuple[str, Envelope]:
    if kind != "msgpack" or len(data) > MAX_BYTES:
        kind, data = unwrap(kind, data)
    try:
        return kind, _msgpack_envelope(data) if kind == "msgpack" else _slice_json(data)
    except MALFORMED as error:
        raise damaged(error) from None


class _Version(msgspec.Struct):
    v: int


def format_of(kind: str, data: bytes) -> int:
    """The format number of a checkpoint that cannot be sliced, or 0 if even that cannot be read."""
    try:
        kind, data = unwrap(kind, data)
        return (msgspec.msgpack if kind == "msgpack" else msgspec.json).decode(data, type=_Version).v
    except (UnreadableError, *MALFORMED):
        return 0


def _slice_json(data: bytes) -> Envelope:
    try:
        return _json_envelope(data)
    except msgspec.DecodeError:
        # Python's writer allows NaN and lone surrogates, and only its own parser reads them back.
        whole: dict[str, Any] = json.loads(data.decode(errors="surrogatepass"))
        if not isinstance(whole, dict) or not isinstance(whole.get("channel_values"), dict):
            raise
        values, sends = whole.pop("channel_values"), whole.pop("pending_sends", None) or []
        envelope = msgspec.convert(whole, Envelope)
        envelope.channel_values = {key: Raw(json.dumps(value).encode()) for key, value in values.items()}
        envelope.pending_sends = [Raw(json.dumps(send).encode()) for send in sends]
        return envelope


def damaged(error: Exception) -> UnreadableError:
    # The parser's own message may quote stored bytes, so it is not shown.
    reason = TOO_DEEP if isinstance(error, RecursionError) else "Its bytes are damaged or cut short."
    return UnreadableError("undecodable", reason)


def _decrypt(cipher: str, data: bytes) -> bytes:
    key = os.environ.get(KEY_VARIABLE, "").encode()
    if cipher != "aes":
        raise UnreadableError("encrypted", f"It is encrypted with a custom cipher, {cipher[:40]!r}.")
    if not key:
        raise UnreadableError("encrypted", f"Set {KEY_VARIABLE} to read it.")
    if (plain := decrypt(data)) is not None:
        return plain
    raise UnreadableError("encrypted", f"It is damaged, or encrypted with another key than {KEY_VARIABLE}.")


def check_key(label: str, sample: list[tuple[str, bytes]]) -> str | None:
    """Refuse a key that opens none of the sample. Returns a notice if the source needs a key and has none."""
    sample = [(kind, data) for kind, data in sample if kind.endswith("+aes")]
    key = os.environ.get(KEY_VARIABLE, "").encode()
    if not sample:
        return None
    if not key:
        return f"{label} is encrypted, so only its structure shows. Set {KEY_VARIABLE} to the agent's key for the rest."
    if len(key) not in (16, 24, 32):
        raise SourceError(f"{KEY_VARIABLE} has {len(key)} bytes, and an AES key has 16, 24 or 32. Use the agent's key.")
    if any(decrypt(data) is not None for _, data in sample):
        return None
    raise SourceError(
        f"{KEY_VARIABLE} is not the key that {label} was encrypted with. "
        "Set it to the agent's key, or unset it to see the structure alone."
    )
