"""Decoding gives back what LangGraph wrote, and nothing that it meets can crash it or make it run code."""

import sys
from collections import Counter
from datetime import UTC, time, timedelta, timezone
from zoneinfo import ZoneInfo

import msgspec
import pytest
from Crypto.Cipher import AES
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel, RootModel, model_serializer

from forensics import Settings, checks
from forensics.core.values import Message, Unreadable, to_json
from forensics.history import blobs, build_history
from forensics.history.decoder import Decoder
from forensics.history.states import StateReader
from forensics.sources import open_source
from tests.databases import AES_KEY, unpack

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
dump = JsonPlusSerializer().dumps_typed
scalars = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False) | st.text() | st.binary()
)
keys = st.text(max_size=5) | st.integers(-5, 5) | st.tuples(st.integers(0, 3), st.text(max_size=2))
data = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=20) | st.dictionaries(keys, inner, max_size=4), max_leaves=30
)


@seeded
@given(data)
def test_what_langgraph_wrote_decodes_to_the_same_data(value):
    assert repr(Decoder().blob(*dump(value))) == repr(value)
    assert repr(Decoder().blob(*dump(value), "__start__")) == repr(value)


def test_a_message_of_the_input_is_decoded_once_for_the_write_and_the_state():
    decoder, question = Decoder(), HumanMessage("Where is my order?", id="2")
    sent = decoder.blob(*dump({"messages": [question]}), "__start__")
    state = decoder.blob(*dump([AIMessage("Hello", id="1"), question]), "messages")
    assert sent["messages"][0]["content"] == "Where is my order?"
    assert state[1] is sent["messages"][0]


@seeded
@given(st.lists(st.dictionaries(st.sampled_from(["a", "b", "branch:to:c"]), st.sampled_from([1, 1.0, True, [1], "1"]))))
def test_each_state_is_read_as_it_was_stored_whatever_came_before(states):
    reader, totals = StateReader(Decoder()), Counter()
    for state in states:
        stored = {key: msgspec.Raw(dump(value)[1]) for key, value in state.items()}
        values, sizes, triggers = reader.read("msgpack", dict(stored))
        assert repr(values) == repr({key: value for key, value in state.items() if key in "ab"})
        assert repr(triggers) == repr({key: value for key, value in state.items() if key not in "ab"})
        assert sizes == {key: len(stored[key]) for key in values}
        totals.update(sizes)
        values.clear(), sizes.clear()  # the caller may change them
    assert sum(map(Counter, reader.sizes), Counter()) == totals


@seeded
@given(st.lists(st.tuples(st.integers(0, 30), st.lists(scalars, max_size=20)), max_size=8))
def test_reusing_the_last_list_never_changes_the_result(edits):
    decoder, value = Decoder(), []
    for keep, more in edits:
        value = value[:keep] + more
        assert repr(decoder.blob(*dump(value), "slot")) == repr(value)


@seeded
@given(st.dates(), st.uuids(), st.sets(st.integers(0, 99)), st.text())
def test_objects_keep_their_data(day, identity, numbers, text):
    decoded = Decoder().blob(*dump([day, identity, numbers, HumanMessage(text, id="m")]))
    assert [item["value"] for item in decoded[:2]] == [str(day), str(identity)]
    assert set(decoded[2]["value"]) == numbers
    assert isinstance(decoded[3], Message)
    assert (decoded[3]["type"], decoded[3]["id"], decoded[3]["content"]) == ("human", "m", text)


@pytest.fixture(scope="module")
def threads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    wanted = {
        "py-1.3.6": ["chat", "types", "delta", "fanout", "subgraph", "interrupt-resumed"],
        "py-0.2.14": ["chat", "types"],
    }
    sources = {release: open_source(unpack(release, folder, release)) for release in wanted}
    return [list(rows) for release, names in wanted.items() for _, rows in sources[release].read(names)]


@settings(seeded, max_examples=400)
@given(random=st.randoms(use_true_random=True))
def test_mutated_bytes_crash_neither_reading_nor_checking(threads, random):
    rows = list(random.choice(threads))
    for _ in range(random.randint(1, 6)):
        at = random.randrange(len(rows))
        blob = bytearray(rows[at].data)
        start = random.randint(0, len(blob))
        blob[start : start + random.choice([0, 1, 1, 1, 4, 999])] = random.randbytes(random.choice([0, 1, 1, 1, 5]))
        rows[at] = rows[at]._replace(data=bytes(blob))
    history = build_history("t", rows)
    to_json([checkpoint.values for checkpoint in history.checkpoints])
    assert checks.observe(history, Settings()).checkpoints == sum(len(row) == 6 for row in rows)


@pytest.mark.parametrize("code", range(6))
def test_a_blob_that_names_a_module_leaves_it_unimported(code, tmp_path, monkeypatch):
    (tmp_path / "named_by_blob.py").write_text("def Thing(*args, **kwargs): ...")
    monkeypatch.syspath_prepend(tmp_path)
    payload = ["named_by_blob", "Thing", {} if code in (2, 4, 5) else [1], "method"]
    blob = msgspec.msgpack.encode(msgspec.msgpack.Ext(code, msgspec.msgpack.encode(payload)))
    envelope = b'{"lc": 2, "type": "constructor", "id": ["named_by_blob", "Thing"], "args": [1]}'
    assert (
        Decoder().blob("msgpack", blob)["__type__"]
        == Decoder().blob("json", envelope)["__type__"]
        == "named_by_blob.Thing"
    )
    assert "named_by_blob" not in sys.modules


def test_one_bad_item_costs_that_item_alone():
    good = dump(AIMessage("fine"))[1]
    first, second = Decoder().blob("msgpack", b"\x92\xd4\x05\xc1" + good)
    assert isinstance(first, Unreadable)
    assert second["content"] == "fine"


@pytest.mark.parametrize("padding", ["", "x" * 5000], ids=["small", "large"])
@pytest.mark.parametrize("bad", [b"\xd4\x05\xc1", b"\xa2\xff\xfe"], ids=["object", "text"])
def test_one_bad_value_deep_inside_costs_that_value_alone(bad, padding):
    stored = {"key": "sk-1", "padding": padding, "order": {"lines": [1, msgspec.Raw(bad)], 7: "kept"}}
    decoder = Decoder()
    value = decoder.blob("msgpack", msgspec.msgpack.encode(stored))
    assert isinstance(value["order"]["lines"].pop(), Unreadable)
    assert value == {"key": "sk-1", "padding": padding, "order": {"lines": [1], 7: "kept"}}
    assert len(decoder.unreadable) == 1


class Tags(RootModel[list[str]]):
    pass


class Money(BaseModel):
    cents: int

    @model_serializer
    def as_text(self):
        return f"${self.cents / 100}"


def test_a_model_that_dumps_to_no_dict_keeps_its_value():
    decoded = Decoder().blob(*dump({"tags": Tags(["a", "b"]), "price": Money(cents=150)}))
    assert [(item.name, item["value"]) for item in decoded.values()] == [("Tags", ["a", "b"]), ("Money", "$1.5")]


@pytest.mark.parametrize(
    ("zone", "suffix"),
    [
        (None, ""),
        (UTC, "+00:00"),
        (timezone(timedelta(hours=-3, minutes=-30), "NST"), "-03:30"),
        (ZoneInfo("Asia/Tokyo"), "[Asia/Tokyo]"),
    ],
)
def test_a_time_keeps_its_zone(zone, suffix):
    assert Decoder().blob(*dump(time(9, 30, tzinfo=zone)))["value"] == f"09:30:00{suffix}"


@pytest.mark.parametrize("mode", [AES.MODE_EAX, AES.MODE_GCM])
def test_either_mode_of_aes_is_read_and_only_with_its_key(mode, monkeypatch):
    stored = EncryptedSerializer.from_pycryptodome_aes(key=AES_KEY.encode(), mode=mode).dumps_typed({"n": 1})
    monkeypatch.setenv("LANGGRAPH_AES_KEY", AES_KEY)
    assert Decoder().blob(*stored) == {"n": 1}
    monkeypatch.setenv("LANGGRAPH_AES_KEY", AES_KEY[::-1])
    assert Decoder().blob(*stored)["__type__"] == "encrypted"


def test_large_values_decode_the_same_and_share_their_parts():
    table = {f"sku-{n}": {"stock": n, "vector": [n / 7] * 300} for n in range(50)}
    decoder = Decoder()
    first, second = decoder.blob(*dump(table)), decoder.blob(*dump({**table, "sku-0": None}))
    assert (first, second) == (table, {**table, "sku-0": None})
    assert first["sku-1"] is second["sku-1"]


def test_a_claimed_length_is_not_allocated():
    assert isinstance(Decoder().blob("msgpack", b"\xc7\x05\x05\xdd\xff\xff\xff\xff"), Unreadable)


def test_limits_are_stated(monkeypatch):
    nested = lambda depth: b"\x81\xa1k" * depth + b"\x01"  # noqa: E731
    assert not isinstance(Decoder().blob("msgpack", nested(blobs.MAX_DEPTH)), Unreadable)
    assert "200 levels" in Decoder().blob("msgpack", nested(blobs.MAX_DEPTH + 1))["reason"]
    monkeypatch.setattr(blobs, "MAX_BYTES", 2**20)
    assert "over the limit of 1 MB" in Decoder().blob("bytes", bytes(2**20 + 1))["reason"]


def test_a_transcript_pointer_shows_as_stored_elsewhere():
    blob = msgspec.msgpack.encode(msgspec.msgpack.Ext(8, msgspec.msgpack.encode(["tr-1", 4])))
    assert Decoder().blob("msgpack", blob)["__type__"] == "stored elsewhere"


def test_json_that_only_python_writes():
    assert to_json(Decoder().blob("json", b'[NaN, "\\ud800"]')) == [{"__type__": "float", "value": "nan"}, "\ud800"]
