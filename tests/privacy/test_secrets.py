"""The table of what is a secret and what only looks like one. Every value here is made up."""

import json
from contextlib import suppress
from typing import Any, TypedDict

import pytest
from click.testing import CliRunner
from pydantic import SecretStr

from forensics import Investigation, ReplayOptions, Settings
from forensics.cli import commands
from forensics.config.settings import Ignore
from forensics.privacy.masker import mask
from forensics.privacy.names import is_secret_name
from forensics.privacy.secret_patterns import MESSAGE_KEYS, find_secrets
from forensics.scan.index import cache_folder
from tests.databases import line, run

FAKE = "N0tARea1" * 5
IN_TEXT = [
    "sk-" + FAKE,
    "sk-proj-" + FAKE,
    "sk-ant-api03-" + FAKE,
    "sk_" + "live_" + FAKE,
    "lsv2_" + "pt_" + FAKE,
    "gsk_" + FAKE,
    "hf_" + FAKE,
    "tvly-" + FAKE,
    "AIza" + FAKE[:35],
    "AKIA" + "NOTAREAL" * 2,
    "ghp_" + FAKE,
    "glpat-" + FAKE,
    "xoxb-" + FAKE,
    f"eyJ{FAKE}.{FAKE}.{FAKE}",
    f"Bearer {FAKE}",
    f"Authorization: Basic {FAKE}",
    f"postgresql://app:{FAKE}@db/agents",
    f"https://x.example/a?api_key={FAKE}&b=1",
    f'{{"refreshToken": "{FAKE}"}}',
    f'"{{\\"client_secret\\": \\"{FAKE}\\"}}"',
    f"DB_PASSWORD={FAKE}",
    f"Server=db;Uid=app;Pwd={FAKE};",
    f"https://x.example/a?next=key%3Dghp_{FAKE}",
    f"my password is {FAKE}.",
    f"-----BEGIN RSA PRIVATE KEY-----\n{FAKE}\n-----END RSA PRIVATE KEY-----",
]
NAMES = ["api_key", "X-Api-Key", "openaiApiKey", "password", "crm_token", "client_secret", "Authorization", "Cookie"]
INNOCENT = [
    {"next_page_token": FAKE},
    {"idempotency_key": FAKE},
    {"sha256": "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"},
    {"token_count": 12, "max_tokens": 4096, "tokenizer": "o200k_base"},
    {"api_key": "OPENAI_API_KEY", "password": "********", "token": "${TOKEN}", "credentials": "/etc/app/key.json"},
    {"authorization": "approved", "secretary": "records office"},
    "risk-assessment-and-task-allocation-minutes",
    {"tokens": [FAKE], "name": "max_tokens", "value": FAKE, "auth": {"method": "single_sign_on_v2"}},
    "PWD=/home/app/current",
    "Bearer bonds of the last century",
    "How do I reset my password? The token is invalid.",
    "token = settings.access_token",
    "https://example.org:8080/a@b",
]


@pytest.mark.parametrize("text", IN_TEXT, ids=lambda text: text[:14])
def test_a_secret_is_masked_inside_text_and_a_mask_is_no_secret(text):
    masked = mask(f"before {text} after")
    assert "n0tarea1" not in masked.lower().replace("notareal", "n0tarea1")
    assert masked.startswith("before ")
    assert masked.endswith(" after")
    assert find_secrets([masked]) == {}


@pytest.mark.parametrize("escape", [repr, json.dumps, lambda text: repr(repr(text))], ids=["repr", "JSON", "twice"])
@pytest.mark.parametrize("text", [text for text in IN_TEXT if '"' not in text], ids=lambda text: text[:14])
def test_a_secret_is_masked_after_an_escaped_line_break(text, escape):
    masked = mask(escape(f"Invalid:\n{text}\tend"))
    assert "n0tarea1" not in masked.lower().replace("notareal", "n0tarea1")


@pytest.mark.parametrize(
    "state",
    [{"first": {"api_keys": [FAKE]}}, {"first": [{"name": "DB_PASSWORD", "value": FAKE}]}, {"password": {"new": FAKE}}],
    ids=["list", "pair", "dict"],
)
def test_a_secret_name_covers_what_is_under_it(state, tmp_path):
    run(tmp_path / "a.db", line(Leaky, keep=lambda state: {}), state)
    assert FAKE not in repr([(c.values, c.input) for c in Investigation(tmp_path / "a.db").history("t").checkpoints])


@pytest.mark.parametrize("name", NAMES)
def test_a_secret_is_known_by_its_name_and_then_masked_everywhere(name):
    assert FAKE not in repr(
        mask({"headers": {name: FAKE}, "pairs": [[name, FAKE]], "log": f"sent {FAKE}", "raw": FAKE.encode()})
    )


@pytest.mark.parametrize("value", INNOCENT, ids=lambda value: str(value)[:30])
def test_a_look_alike_is_left_alone(value):
    assert mask(value) is value


def test_a_known_secret_is_masked_when_escaped_and_as_a_key():
    secret = "N0t\\ARea1"
    masked = mask({"password": secret, "error": repr(ValueError(secret)), "by_key": {secret: 1, ("user", secret): 2}})
    assert "ARea1" not in repr(masked)


def test_each_of_thousands_of_secrets_is_masked():
    text = " ".join(f"https://x.example/a?sig={number:x}N0tARea1{number}" for number in range(3000))
    assert mask(text).count("[masked") == 3000


class Leaky(TypedDict, total=False):
    first: Any
    second: Any


@pytest.fixture
def leaky(tmp_path):
    def fail(state):
        raise ValueError(f"refused {state['first'].get_secret_value()}")

    builder = line(Leaky, swap=lambda state: {"second": {"api_key": FAKE + "b"}}, fail=fail)
    with pytest.raises(ValueError, match="refused"):
        run(
            tmp_path / "a.db",
            builder,
            {"first": SecretStr("only-N0tARea1-in-state"), "second": {"api_key": FAKE + "a"}},
            auth_token=FAKE,
        )
    return str(tmp_path / "a.db")


@pytest.mark.parametrize("form", ["text", "json"])
@pytest.mark.parametrize(
    "command", ["threads", "history t --values", "diff t", "keys t --key second", "check", "report"]
)
def test_no_command_prints_a_secret_and_the_cache_holds_none(command, form, leaky):
    name, *rest = command.split()
    result = CliRunner().invoke(commands, [name, leaky, *rest, "--format", form], catch_exceptions=False)
    assert result.exit_code in (0, 1)
    assert result.stdout
    assert "N0tARea1" not in result.output
    assert not any(b"N0tARea1" in file.read_bytes() for file in cache_folder().iterdir())


def quoting():
    """Wherever a long text is cut, one of the copies of the secret is cut in two."""

    def quote(state):
        text = "-".join([state["first"].get_secret_value()] * 30)
        if state["second"] == "raise":
            raise ValueError(text)
        return {"second": text}

    return line(Leaky, quote=quote)


@pytest.mark.parametrize("how", ["raise", "return"])
def test_a_verdict_that_shortens_a_text_shows_no_part_of_a_secret(how, tmp_path, warm):
    with suppress(ValueError):
        run(tmp_path / "a.db", quoting(), {"first": SecretStr("only-N0tARea1-in-state"), "second": how})
    options = ReplayOptions(graph=f"{__name__}:quoting", expect={"second": "x"})
    investigation = Investigation(tmp_path / "a.db", settings=Settings(ignore=(Ignore(check="secret"),)))
    reason = investigation.replay("t", options).reason
    assert "masked" in reason
    assert "only-" not in reason
    assert "-state" not in reason


def test_a_stored_secret_does_not_hide_the_failure_from_a_packet(leaky):
    summary = Investigation(leaky).packet("t").to_markdown()
    assert "ValueError" in summary
    assert "**State keys:** `first`" in summary


def test_reveal_shows_it_and_a_changed_secret_still_shows_as_a_change(leaky):
    (masked,), (shown,) = (Investigation(leaky, reveal=reveal).diff("t").changes for reveal in (False, True))
    assert (shown.before, shown.after) == (FAKE + "a", FAKE + "b")
    assert masked.before != masked.after
    assert masked.after.startswith("[masked API key")


def test_a_number_under_a_secret_s_name_is_found_and_leaves_in_no_packet(tmp_path):
    run(tmp_path / "a.db", line(TypedDict("Login", {"password": int}), keep=lambda state: {}), {"password": 48211937})
    investigation = Investigation(tmp_path / "a.db")
    assert [(finding.check, finding.key) for finding in investigation.check().findings] == [("secret", "password")]
    assert "48211937" not in investigation.packet("t").to_json() + repr(investigation.history("t").latest.values)


def test_the_keys_that_a_scan_does_not_judge_are_no_names_of_secrets():
    assert not [key for key in MESSAGE_KEYS if is_secret_name(key) or key.lower() == "value"]


def test_a_name_is_found_where_it_overlaps_another():
    assert mask("sent jwtoken=a8F3kZ91qW7xLp02") == "sent jwtoken=[masked token]"
