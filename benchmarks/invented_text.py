"""Seeded text and records that tokenize like real ones, and almost never repeat."""

import uuid
from random import Random
from typing import Any

_NOUNS = """order invoice refund account shipment warehouse customer subscription payment
contract report deadline schedule supplier budget forecast policy ticket release database
migration server cluster dashboard password certificate receipt discount booking flight hotel
passport appointment prescription claim premium mortgage statement balance transfer audit
proposal meeting agenda survey campaign newsletter shipment label courier warranty battery
screen keyboard firmware router backup archive spreadsheet summary quarter renewal licence
workspace repository pipeline threshold incident outage timeline estimate inventory"""
_VERBS = """check update cancel confirm review approve send compare explain reschedule verify
export restore merge replace extend upgrade submit track calculate escalate summarise reopen
download attach archive reconcile forward validate publish"""
_ADJECTIVES = """latest pending overdue monthly original damaged missing annual duplicate
shared international temporary revised urgent previous partial expired secondary regional
automatic unexpected standard remaining outstanding preliminary"""
SENTENCES = [
    "Could you {v} the {a} {n} for {p} before {d}?",
    "I tried to {v} my {n} on {d}, but the {m} still shows {k} items.",
    "The {a} {n} was changed by {p} and now refers to {m} #{k}.",
    "According to our records, {p} asked us to {v} the {n} after the {a} {m}.",
    "We can {v} it today, although the {a} {m} may take up to {s} days.",
    "If the {n} is {a}, please {v} the {m} first and let {p} know.",
    "That comes to ${k}.{s}0, which includes the {a} {n} but not the {m}.",
    "There are {s} reasons why the {n} does not match the {a} {m}.",
    "Thanks! One more thing: who should {v} the {n} while {p} is away?",
    "Note that a {n} older than {s} months counts as {a} under section {s}.{k}.",
    "{p} wrote on {d} that the team would {v} every {a} {n} by hand.",
    "I'm sorry about the {n}; it looks as though nobody could {v} the {m}.",
]
_SYLLABLES = "an bel cor da el fi gar han is jo ka lin mar no os pe ra sol ti ur ve wen yu zo"
_DAYS = "Monday Tuesday Wednesday Thursday Friday 3/14 2025-06-02 Christmas payday"
FOREIGN = ["注文の状況を確認してください。", "请帮我查一下这张发票。", "Grüße aus Köln 🙂", "¿Dónde está mi envío?"]
NOUNS, VERBS, ADJECTIVES, SYLLABLES, DAYS = map(str.split, (_NOUNS, _VERBS, _ADJECTIVES, _SYLLABLES, _DAYS))


def name(rng: Random) -> str:
    return "".join(rng.choices(SYLLABLES, k=rng.randint(2, 3))).title()


def prose(rng: Random, size: int) -> str:
    """At least `size` characters of sentences that almost never repeat."""
    parts, pick = [], rng.choice
    while size > 0:
        text = pick(SENTENCES).format(
            v=pick(VERBS),
            a=pick(ADJECTIVES),
            n=pick(NOUNS),
            m=pick(NOUNS),
            p=name(rng),
            d=pick(DAYS),
            k=rng.randrange(10, 99999),
            s=rng.randrange(2, 10),
        )
        roll = rng.random()
        if roll < 0.02:
            text += " " + pick(FOREIGN)
        parts.append(text + ("\n\n" if roll > 0.85 else " "))
        size -= len(parts[-1])
    return "".join(parts).rstrip()


def uid(rng: Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def record(rng: Random, size: int) -> dict[str, Any]:
    return {
        "id": f"doc-{rng.getrandbits(40):010x}",
        "source": f"kb/{rng.choice(NOUNS)}/{rng.randrange(9999)}.md",
        "score": round(rng.random(), 4),
        "text": prose(rng, size),
    }
