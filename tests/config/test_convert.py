"""Any setting that is declared with a type gets read, and gets a message that names key, cause and cure."""

import re
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from msgspec import Meta

from forensics import Contract, ForensicsError, Settings
from forensics.config.convert import Positive, convert


@dataclass(frozen=True)
class Price:
    input: Annotated[float, Meta(ge=0)]
    cached: float | None = None


@dataclass(frozen=True)
class Shop:
    limit: Positive = 1
    open: bool = False
    tags: tuple[str, ...] = ()
    prices: dict[str, Price] = field(default_factory=dict)


def test_tables_lists_and_quoted_values_are_read():
    table = {"limit": "20", "open": "false", "tags": ["a"], "prices": {"gpt-4.1": {"input": 2, "cached": "0.5"}}}
    assert convert(table, Shop, "f") == Shop(20, False, ("a",), {"gpt-4.1": Price(2.0, 0.5)})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"prices": {"big": {"input": -1}}}, "f: prices.big.input must be a number from 0 up, not -1."),
        ({"prices": {"big": {"inptu": 1}}}, "prices.big in f has an unknown setting, 'inptu'. Did you mean input?"),
        ({"prices": {"big": {}}}, "prices.big in f lacks input."),
        ({"prices": {"big": 3}}, "Put its lines under [prices.big]."),
        ({"tags": ["a", 2]}, "tags (number 2) must be text in quotes, not 2."),
        ({"tags": "a"}, "tags must be a list"),
        ({"limit": 20.000}, "no decimal point"),
        ({"limit": "20.000"}, "no decimal point"),
        ({"limit": True}, "limit must be a whole number"),
    ],
)
def test_a_wrong_value_is_named(table, message):
    with pytest.raises(ForensicsError, match=re.escape(message)):
        convert(table, Shop, "f")


@pytest.mark.parametrize("text", ['version = "1"\nloop_repeats = 5', "```toml\r\nloop_repeats = 5\r\n```\r\n"])
def test_settings_pasted_from_elsewhere_read_the_same(text, tmp_path):
    (tmp_path / "f.toml").write_bytes(text.encode())
    assert Settings.load(tmp_path / "f.toml") == Settings(loop_repeats=5)


@pytest.mark.parametrize(
    ("text", "message"),
    [("nodes = " + "[" * 5000 + "]" * 5000, "nested too deeply"), ("#" * 5_000_001, "over 5 MB")],
    ids=["deep", "large"],
)
def test_a_file_past_a_limit_is_refused(text, message, tmp_path):
    (tmp_path / "f.toml").write_text(text)
    with pytest.raises(ForensicsError, match=message):
        Contract.load(tmp_path / "f.toml")
