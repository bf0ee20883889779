"""Replays the old and new form of one of the graphs in `agents`."""

from forensics import ReplayOptions
from tests.incidents.kit import say
from tests.replay import agents

ASK = say("price, please", zone="north")


def pair(name, **more):
    return ReplayOptions(graph=f"{agents.__name__}:{name}_new", baseline=f"{agents.__name__}:{name}_old", **more)


def approved(result):
    """As after a user has read the review and agreed with it."""
    return result.approved(result.approval) if result.approval else result


def confirmed_log(investigation, name, **more):
    result = approved(investigation.replay("t", pair(name, **more)))
    assert result.verdict == "confirmed", result.reason
    return result.candidate.history.latest.values["log"]
