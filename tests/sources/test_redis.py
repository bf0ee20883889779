import json
import re
import subprocess
import sys

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from forensics import ForensicsError, Investigation, Settings
from forensics.sources import open_source
from forensics.sources.transcode import loadable
from tests.sources.servers import PASSWORD, fill_redis

CURRENT = "redis-0.5.2"


def keys(client, pattern):
    return sorted(client.scan_iter(pattern, count=1000))


def test_only_reading_commands_are_sent_and_no_expiry_moves(redis, relay):
    url, client = redis
    fill_redis(client, CURRENT, "error", "interrupt-waiting")
    for key in keys(client, "*"):
        client.pexpireat(key, 4_000_000_000_000)

    def contents():
        return {key: (client.pexpiretime(key), client.json().get(key)) for key in keys(client, "checkpoint[:_][we]*")}

    before, between = contents(), relay(url)
    investigation = Investigation(between.url)
    assert {thread.status for thread in investigation.threads()} == {"failed", "waiting"}
    assert investigation.check().findings and investigation.history("error").checkpoints
    commands = set(re.findall(rb"\*\d+\r\n\$\d+\r\n([\w.]+)\r\n", b"".join(between.sent)))
    assert {b"SCAN", b"JSON.GET"} <= commands <= {b"SCAN", b"JSON.GET", b"HELLO", b"CLIENT", b"SELECT", b"AUTH"}
    assert contents() == before


def test_expired_parents_are_a_gap(redis):
    url, client = redis
    fill_redis(client, CURRENT, "chat")
    client.delete(*keys(client, "checkpoint:chat:*")[:4])  # their writes outlive them
    investigation = Investigation(url)
    history = investigation.history("chat")
    assert (len(history.checkpoints), history.latest.status) == (6, "finished")
    assert history.notices == ("Its history was pruned: the earliest checkpoints are no longer stored.",)
    assert [finding.check for finding in investigation.check().findings if finding.severity == "error"] == []


def test_a_thread_id_that_starts_another_or_holds_a_pattern_is_kept_apart(redis):
    url, client = redis
    threads = ("org:7", "org:7:zoë [a*]")
    fill_redis(client, CURRENT, *threads)
    for thread in threads:
        history = Investigation(url).history(thread)
        assert (len(history.checkpoints), history.latest.values["topic"]) == (3, thread)


def test_what_the_saver_lost_is_said_to_be_lost(redis):
    url, client = redis
    fill_redis(client, CURRENT, "types", "error")
    values, failed = Investigation(url).history("types").latest.values, Investigation(url).history("error")
    assert all("lost" in values[key] for key in ("price", "layover", "receipt"))
    assert (values["ticket"], values["traveller"]["__type__"]) == (b"\x00\xff\x89PNG", "travel_agent_models.Traveller")
    assert failed.latest.tasks[0].error == "KeyError(<message not stored>)" and "error messages" in failed.lacks
    assert [finding.node for finding in Investigation(url).check(threads=["error"]).findings] == ["charge"]


def test_branches_of_a_js_thread_keep_their_own_values(redis):
    url, client = redis
    fill_redis(client, "redis-js-1.0.11", "fork")
    history = Investigation(url).history("fork")
    ends = [checkpoint for checkpoint in history.checkpoints if not history.children(checkpoint)]
    assert len(ends) > 1 and all(end.next == () for end in ends)
    for end in ends:
        assert end.values["log"] == end.parent.values["log"] + ["draft"]


def test_placeholders_strangers_and_bad_documents_cost_nothing_else(redis):
    url, client = redis
    fill_redis(client, CURRENT, "chat")
    client.json().set("checkpoint:chat:__empty__:unsaved", "$", {"has_writes": True})
    client.json().set(keys(client, "checkpoint:chat:*")[0], "$.parent_checkpoint_id", ["not", "text"])
    client.json().set("checkpoint:of-another-program", "$", [1, 2])
    history = Investigation(url).history("chat")
    assert [bool(checkpoint.problem) for checkpoint in history.checkpoints] == [True] + [False] * 9
    assert [thread.thread_id for thread in Investigation(url).threads()] == ["chat"]


def test_a_later_scan_sees_a_thread_that_changed(redis):
    url, client = redis
    fill_redis(client, CURRENT, "chat", "breakpoint")
    investigation = Investigation(url)
    assert "charge" not in [finding.node for finding in investigation.check().findings]
    fill_redis(client, CURRENT, "error")
    assert "charge" in [finding.node for finding in investigation.check(threads=["error", "chat"]).findings]


def test_other_prefixes_are_listed_and_can_be_named(redis):
    url, client = redis
    with pytest.raises(ForensicsError, match=r"has no checkpoints .*prefixes found: none"):
        open_source(url)
    fill_redis(client, CURRENT, "error")
    for key in keys(client, "*"):
        client.rename(key, key.replace(b"checkpoint", b"app", 1))
    with pytest.raises(ForensicsError, match="prefixes found: app, app_write"):
        open_source(url)
    assert "No writes are stored" in open_source(f"{url}?checkpoint_prefix=app").notices[0]
    (thread,) = Investigation(f"{url}?checkpoint_prefix=app&checkpoint_write_prefix=app_write").threads()
    assert thread.status == "failed"


def test_a_wrong_password_is_named_and_not_shown(redis):
    url, client = redis
    fill_redis(client, CURRENT, "error")
    client.execute_command("ACL SETUSER reader on", f">{PASSWORD}@/?", "~checkpoint*", "+@all")
    place = url.partition("://")[2].rpartition("@")[2]
    try:
        assert open_source(f"redis://reader:{PASSWORD}@/?@{place}").thread_ids() == ["error"]
        with pytest.raises(ForensicsError, match="Check the user and password") as refusal:
            open_source(f"redis://reader:{PASSWORD}@{place}")
    finally:
        client.execute_command("ACL DELUSER reader")
    assert PASSWORD not in str(refusal.value)


def test_silence_and_a_lost_connection_each_end_the_scan(redis, relay):
    url, client = redis
    fill_redis(client, CURRENT, "error", "breakpoint")
    between = relay(url)
    investigation = Investigation(between.url, settings=Settings(statement_timeout_seconds=1))
    between.silent = True
    with pytest.raises(ForensicsError, match="timed out"):
        investigation.check()
    between.silent = False
    threads = open_source(between.url).read(["error", "breakpoint"])
    next(threads)
    between.hang_up()
    with pytest.raises(ForensicsError, match="that the server is up"):
        next(threads)


@pytest.mark.parametrize(("ending", "said"), [("/agents", "a database's number"), ("/0?tls=yes", "Cannot use")])
def test_a_url_that_the_driver_would_misread_is_refused(redis, ending, said):
    with pytest.raises(ForensicsError, match=said):
        open_source(redis[0].rpartition("/")[0] + ending)


def test_markers_are_translated_and_look_alikes_are_not():
    kept = [{"__bytes__": "not base64"}, {"__send__": True}, {"lc": 2}, {"lc": 2, "type": "constructor", "id": 5}]
    marked = [{"__bytes__": "AP8="}, {"lc": 2, "type": "constructor", "id": ["builtins", "set"], "args": [[1]]}]
    assert JsonPlusSerializer().loads_typed(loadable(json.dumps(kept + marked).encode())) == [*kept, b"\0\xff", {1}]


@pytest.mark.parametrize(("scheme", "driver"), [("redis", "redis"), ("mongodb", "pymongo")])
def test_a_missing_driver_prints_its_install_command(redis, scheme, driver):
    code = f"import sys; sys.modules[{driver!r}] = None; from forensics.cli import main; main()"
    url = redis[0].replace("redis", scheme, 1)
    done = subprocess.run([sys.executable, "-c", code, "threads", url], capture_output=True, text=True, check=False)
    assert done.returncode == 2 and f"pip install '{driver}'" in done.stderr
