"""Replays the old and new form of one of the graphs in `agents`."""

from forensics import ReplayOptions
from tests.incidents.kit import say
from tests.replay import agents

ASK = say("price, please", zone="north")


def pair(name, **more):
    return ReplayOptions(graph=f"{agents.__name__}:{name}_new", baseline=f"{agents.__name__}:{name}_old", **more)


def confirmed_log(investigation, name, **more):
    result = investigation.replay("t", pair(name, **more))
    assert result.verdict == "confirmed", result.reason
    return result.candidate.history.latest.values["log"]
