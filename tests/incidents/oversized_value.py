"""A whole document or raw response is kept in state."""

import json
from functools import partial
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.tools import tool
from langgraph.channels import UntrackedValue
from pydantic import BaseModel

from tests.incidents.kit import Call, Case, chain, on_words, say

fault = partial(Case, check="oversized-value")


def bloated(run):
    return bool(run.errors) or len(run.stored) > 100_000


def departures(stop):
    count = 3000 if stop == "Central" else 3
    return [{"trip": f"T{i:05}", "stop": stop, "minute": i % 1440, "operator": "Valley Buses"} for i in range(count)]


@tool("timetable")
def whole_timetable(stop: str) -> str:
    """List departures from a stop."""
    return json.dumps(departures(stop))


@tool("timetable", response_format="content_and_artifact")
def timetable_with_artifact(stop: str) -> tuple[str, list]:
    """List departures from a stop."""
    return json.dumps(departures(stop)[:3]), departures(stop)


@tool
def timetable(stop: str) -> str:
    """List the next departures from a stop."""
    return json.dumps(departures(stop)[:3])


def buses(lookup):
    model = on_words(central=("timetable", {"stop": "Central"}), quarry=("timetable", {"stop": "Quarry"}))
    return create_agent(model, [lookup])


buses_broken = partial(buses, whole_timetable)
buses_fixed = partial(buses, timetable)
buses_artifact = partial(buses, timetable_with_artifact)


def download(clauses):
    return {"status": 200, "body": [f"Clause {i}: the supplier shall keep records of lot {i}." for i in range(clauses)]}


class Tender(BaseModel):
    clauses: int
    response: dict | None = None
    summary: str = ""


def fetch(state):
    return {"response": download(state.clauses)}


def fetch_opening(state):
    return {"response": {"body": download(state.clauses)["body"][:1]}}


def summarise(state):
    return {"summary": state.response["body"][0]}


def summarise_and_clear(state):
    return {"summary": state.response["body"][0], "response": {}}


def tenders(get, digest):
    return chain(Tender, fetch=get, summarise=digest)


tenders_broken = partial(tenders, fetch, summarise)
tenders_fixed = partial(tenders, fetch_opening, summarise)
tenders_cleared = partial(tenders, fetch, summarise_and_clear)


class Scan(TypedDict):
    clauses: int
    document: Annotated[dict, UntrackedValue]
    lines: int


def load(state):
    return {"document": download(state["clauses"])}


def count_lines(state):
    return {"lines": len(state["document"]["body"])}


def scanner():
    return chain(Scan, load=load, count_lines=count_lines)


CASES = [
    fault(
        "buses-huge-tool-result",
        "A tool returns a whole timetable, which stays in the messages of every later checkpoint.",
        buses_broken,
        [Call("trip-1", say("From Quarry?")), Call("trip-2", say("From Central?")), Call("trip-2", say("Thanks"))],
        bloated,
        key="messages",
        failing=("trip-2",),
        fixed=buses_fixed,
        wrong=(buses_artifact,),
    ),
    fault(
        "tenders-raw-response",
        "A Pydantic state keeps a raw response made of thousands of small strings, of which one is used.",
        tenders_broken,
        [Call("tender-1", {"clauses": 4}), Call("tender-2", {"clauses": 4000})],
        bloated,
        key="response",
        failing=("tender-2",),
        fixed=tenders_fixed,
        wrong=(tenders_cleared,),
    ),
    Case(
        "scanner-untracked-document",
        "A large document passes between nodes in an untracked channel and is never stored.",
        scanner,
        [Call("scan-1", {"clauses": 4000})],
        bloated,
        resembles="oversized-value",
    ),
]
