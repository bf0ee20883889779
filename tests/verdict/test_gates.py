from dataclasses import fields, replace
from itertools import product

import pytest

from forensics.verdict.evidence import Sighting
from forensics.verdict.gates import Evidence, closed_gate

FAULT, CERTAIN = Sighting("`price` raises KeyError"), Sighting("`cart` cannot be saved", is_certain=True)
SOUND = Evidence(has_fault=True, fault_before=FAULT)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"departure": "it gives 2"}, "inconclusive"),
        ({"departure": "it succeeds", "fault_before": None}, "not-reproduced"),
        ({"departure": "it was blocked", "fault_before": None, "old_is_hindered": True}, "inconclusive"),
        ({"trouble": FAULT}, "still-failing"),
        ({"trouble": FAULT, "stand_in": "its reply is stale"}, "inconclusive"),
        ({"trouble": CERTAIN, "stand_in": "its reply is stale"}, "still-failing"),
        ({"trouble": FAULT, "missing_setup": "it needs `context`"}, "inconclusive"),
        ({"unreached": "it was blocked"}, "inconclusive"),
        ({"is_same_code": True}, "inconclusive"),
        ({"differs": False, "fault_before": None}, "still-failing"),
        ({"differs": False, "has_fault": False, "fault_before": None}, "inconclusive"),
        ({"differs": False, "has_fault": False, "has_expectations": True}, "not-reproduced"),
    ],
)
def test_each_gate_closes_with_its_own_verdict(change, verdict):
    assert closed_gate(SOUND) is None
    assert closed_gate(replace(SOUND, **change)).verdict == verdict


def every_evidence():
    sightings = {"fault_before": (None, FAULT), "trouble": (None, FAULT, CERTAIN)}
    choices = {
        one.name: sightings.get(one.name) or ((False, True) if isinstance(one.default, bool) else (None, "a clause"))
        for one in fields(Evidence)
    }
    return (Evidence(**dict(zip(choices, values, strict=True))) for values in product(*choices.values()))


def test_whatever_the_evidence_only_a_sound_change_that_shows_is_reviewed():
    for e in every_evidence():
        if decision := closed_gate(e):
            assert decision.verdict in ("still-failing", "not-reproduced", "inconclusive")
        else:
            assert not (e.departure or e.missing_setup or e.trouble or e.unreached), e
            assert not e.has_baseline or (e.differs and not e.is_same_code), e
