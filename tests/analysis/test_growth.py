import base64
import json
import random

import bpe_openai
import pytest

from forensics import ForensicsError, Investigation
from forensics.analysis import tokens
from forensics.analysis.tokens import TokenCounter
from forensics.bundled import SAMPLE_DATABASE
from forensics.core.values import Message


def reference(text, name="o200k_base"):
    return len(bpe_openai.get_encoding(name).encode_ordinary(text))


@pytest.fixture(params=["rs_bpe", "bpe_openai"])
def counter(request, monkeypatch):
    """Each tokenizer package in turn. Where rs-bpe has no wheel, both runs use the other."""
    find = tokens.find_spec
    monkeypatch.setattr(tokens, "find_spec", lambda name: name in (request.param, "bpe_openai") and find(name))
    tokens._load.cache_clear()
    yield TokenCounter
    tokens._load.cache_clear()


def test_counts_follow_the_stated_rules(counter):
    call = {"name": "forecast", "args": {"city": "東京"}, "id": "c1"}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 999}}
    message = Message(type="ai", id="m", content=[{"type": "text", "text": "Pack light."}, image], tool_calls=[call])
    record = {"sku": "Ä-1", "n": [1, None]}
    parts = [
        "Pack light.",
        "forecast",
        '{"city":"東京"}',
        json.dumps(record, separators=(",", ":"), ensure_ascii=False),
    ]
    assert counter().count([message, record, b"\0" * 999, "<|endoftext|>"]) == sum(map(reference, parts)) + 7
    assert (
        counter("cl100k_base").count("東京は晴れです")
        == reference("東京は晴れです", "cl100k_base")
        != reference("東京は晴れです")
    )


ENCODED = base64.b64encode(random.Random(1).randbytes(30_000)).decode()
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}}
SAID = {"type": "text", "text": "Pack light."}


@pytest.mark.parametrize(
    ("part", "text"),
    [
        ({"type": "input_file", "file_data": f"data:application/pdf;base64,{ENCODED}"}, ""),
        ({"type": "image_generation_call", "id": "ig_1", "result": ENCODED}, ""),
        ({"type": "tool_result", "tool_use_id": "t1", "content": [SAID, PICTURE]}, "Pack light."),
        ({"type": "reasoning", "summary": [SAID], "encrypted_content": ENCODED}, "Pack light."),
        ({"type": "reasoning", "reasoning": "Pack light.", "extras": {"signature": ENCODED}}, "Pack light."),
        ({"type": "redacted_thinking", "data": ENCODED}, ""),
        ({"type": "document", "source": {"type": "text", "data": "Pack light."}}, "Pack light."),
        ({"type": "document", "source": {"type": "content", "content": [SAID, PICTURE]}}, "Pack light."),
        ({"type": "document", "source": PICTURE["source"]}, ""),
        ({"type": "file", "source_type": "text", "text": "Pack light."}, "Pack light."),
        ({"inline_data": {"data": ENCODED}, "thought_signature": "abc"}, '{"inline_data":{"data":""}}'),
    ],
)
def test_only_the_text_of_a_content_block_is_counted(part, text):
    assert TokenCounter().count(Message(type="ai", id="m", content=[part])) == reference(text)


def test_a_picture_in_a_plain_dict_message_is_not_counted_as_text():
    assert TokenCounter().count({"role": "user", "content": [SAID, PICTURE]}) < 60


@pytest.mark.parametrize("name", ["o200k_base", "cl100k_base"])
def test_each_version_of_a_large_dict_is_counted_exactly_although_by_its_entries(name):
    pick, counter, table = random.Random(1).choice, TokenCounter(name), {}
    for n in range(120):
        key = pick(["/notes/", "it'", "注文", '"', " "]) + pick([str(n % 40), f"{n}s", f"{n}.md", "é"])
        table = {**table, key: pick([None, 1.5, n, "", "it's ", "\n", [n, "a"], {"text": "注文 / "}])}
        assert counter.count(table) == reference(json.dumps(table, separators=(",", ":"), ensure_ascii=False), name)


def test_a_long_text_is_counted_exactly_although_in_pieces(counter):
    pick = random.Random(1).choice
    text = "".join(pick(["order ", "Refund, ", "it's ", "42 ", "\n\n", "  ", "注文 "]) for _ in range(30_000))
    assert counter().count(text) == reference(text)
    assert counter().count("\ud800") == 1


def test_without_a_tokenizer_counts_are_labelled_estimates(monkeypatch):
    monkeypatch.setattr(tokens, "find_spec", lambda name: None)
    tokens._load.cache_clear()
    growth = Investigation(SAMPLE_DATABASE).growth("ticket-1030")
    tokens._load.cache_clear()
    assert (growth.exact, growth.tokenizer) == (False, "estimate (bytes / 4)")


def test_an_unknown_tokenizer_is_refused():
    with pytest.raises(ForensicsError, match="Use o200k_base or cl100k_base"):
        TokenCounter("gpt2")


def test_a_field_that_is_pasted_into_the_prompt_tracks_the_bill_and_a_stored_document_does_not():
    investigation = Investigation(SAMPLE_DATABASE)
    growth = investigation.growth("ticket-1030")
    notes = [point.tokens for point in growth.points if point.field == "help_notes"]
    assert notes == sorted(notes)
    assert len(set(notes)) > 13
    assert "help_notes" in growth.tracks_billing
    assert "attachment" not in investigation.growth("ticket-1036").tracks_billing
