"""A packet as people save it again, and as accidents change it."""

import copy
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from forensics import ForensicsError, Investigation
from forensics.output.browse import history_json
from forensics.output.records import record

TEXT = (Path(__file__).parents[1] / "fixtures/packet-v1.json").read_text(encoding="utf-8")
ODD = [None, True, -1, 0, 10**12, 10**30, 1.5, "", "x", "\ud800", "json", "bytes", "pickle", [], [[]], [10**9], {}]
ODD += [{"$ext": [5, []]}, {"$ext": [999, 1]}, {"$bytes": "!"}, {"$map": [[{}, 1]]}, {"$float": "nan"}, {"$ext": 1}]


def opened(folder, data):
    (folder / "p.json").write_bytes(data if isinstance(data, bytes) else data.encode())
    return Investigation(folder / "p.json")


def everything(investigation):
    (thread,) = investigation.threads()
    history = history_json(investigation.history(thread.thread_id), with_values=True)
    found = [(finding.check, finding.key, finding.cause) for finding in investigation.check().findings]
    return json.loads(json.dumps([list(history["checkpoints"]), found], default=record))


RESAVED = {
    "fence": f"```json\n{TEXT}```\n",
    "version as text": TEXT.replace('"version": 1', '"version": "1"'),
    "Windows": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": f"```\n{TEXT}```".encode("utf-16"),
    "reformatted": json.dumps(json.loads(TEXT), indent=4),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_packet_saved_again_reads_the_same(form, tmp_path):
    assert everything(opened(tmp_path, RESAVED[form])) == everything(opened(tmp_path, TEXT))


REFUSED = {
    "upgrade": TEXT.replace('"version": 1', '"version": 2'),
    "not a version": TEXT.replace('"version": 1', '"version": "one"'),
    "`values` has 0": TEXT.replace('"values": [', '"values": [], "rest": ['),
    "encoding 'MSGPACK'": TEXT.replace('"msgpack"', '"MSGPACK"'),
    "no checkpoints": TEXT.replace('"checkpoints": [', '"rest": ['),
    r"got `int` - at `\$.thread_id`": TEXT.replace('"ticket-1042"', "1042"),
    "or cut off": TEXT[:3000],
    "from its first {": f"Here it is:\n```\n{TEXT}```",
    "with nothing around it": f"{TEXT}Sent from my phone",
    "inside other JSON": f"[{TEXT}]",
    "an editor or a chat": TEXT.replace('"version"', "“version”"),
    "has changed it": TEXT.replace(' "version"', ' // new\n "version"'),
    "nested too deeply": '{"values":' + "[" * 100_000,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_packet_that_cannot_be_read_says_why(message, tmp_path):
    with pytest.raises(ForensicsError, match=message):
        opened(tmp_path, REFUSED[message])


def test_a_small_file_cannot_unpack_to_fill_the_memory(tmp_path):
    packet = json.loads(TEXT)
    packet["values"][0] = "x" * 100_000
    packet["checkpoints"][0]["channels"]["a"] = [0] * 30_000
    with pytest.raises(ForensicsError, match="over 2 GB"):
        opened(tmp_path, json.dumps(packet))


def mutated(rng):
    """One to three parts replaced, dropped or copied; or a few bytes of the text changed."""
    if rng.random() < 0.15:
        data = bytearray(TEXT.encode())
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 50])] = rng.randbytes(rng.randint(0, 3))
        return bytes(data)
    packet = json.loads(TEXT)
    for _ in range(rng.randint(1, 3)):
        holder, key = packet, rng.choice([*packet, *["checkpoints", "values"] * 12, *["finding"] * 3])
        while isinstance(part := holder.get(key) if holder is packet else holder[key], dict | list):
            if not part or rng.random() < 0.1:
                break
            holder, key = part, rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
        siblings = list(holder.values() if isinstance(holder, dict) else holder)
        holder[key] = copy.deepcopy(rng.choice(rng.choice([ODD, ODD, siblings])))
        if rng.random() < 0.15:
            del holder[key]
    return json.dumps(packet)


def outcome(folder, seed):
    try:
        investigation = opened(folder, mutated(random.Random(seed)))
        everything(investigation)
        investigation.packet(investigation.threads()[0].thread_id).to_json()
    except ForensicsError:
        return "refused"
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise
    return "read"


@pytest.mark.parametrize("seeds", [150, pytest.param(1500, marks=pytest.mark.slow)])
def test_any_change_gives_an_answer_or_a_refusal_within_a_cap_on_time_and_memory(seeds, tmp_path):
    script = (
        "import pathlib, resource, sys\n"
        "resource.setrlimit(resource.RLIMIT_CPU, (300, 300))\n"
        "resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))\n"
        "from tests.sources.test_packet_file import outcome\n"
        f"print(sorted({{outcome(pathlib.Path(sys.argv[1]), seed) for seed in range({seeds})}}))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout == "['read', 'refused']\n", done.stderr
