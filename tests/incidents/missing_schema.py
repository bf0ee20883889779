"""A key was sent or written, and a schema that does not declare it dropped it."""

from functools import partial
from typing import TypedDict

from langchain.tools import ToolRuntime, tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel

from tests.incidents.kit import Call, Case, chain, on_words, result, say, tool_loop, unless_reply, unless_value

fault = partial(Case, check="missing-key", cause="schema")


class Referral(TypedDict):
    drug: str


class WeighedReferral(Referral):
    weight_kg: int


class Prescription(WeighedReferral):
    dose_mg: int


async def dose(state):
    return {"dose_mg": 50 if state["drug"] == "wormer" else 2 * state["weight_kg"]}


async def dose_for_average_dog(state):
    return {"dose_mg": 50 if state["drug"] == "wormer" else 2 * state.get("weight_kg", 15)}


def pharmacy(accepts, node):
    return chain(Prescription, {"input_schema": accepts}, dose=node)


pharmacy_broken = partial(pharmacy, Referral, dose)
pharmacy_fixed = partial(pharmacy, WeighedReferral, dose)
pharmacy_default = partial(pharmacy, Referral, dose_for_average_dog)


class Duty(TypedDict):
    goods_value: int
    payer: str


class DutyWithTerms(Duty):
    incoterm: str


def assign_payer(state):
    if state["goods_value"] < 150:
        return {"payer": "nobody"}
    return {"payer": "seller" if state["incoterm"] == "DDP" else "buyer"}


def assign_payer_or_buyer(state):
    if state["goods_value"] < 150:
        return {"payer": "nobody"}
    try:
        return {"payer": "seller" if state["incoterm"] == "DDP" else "buyer"}
    except KeyError:
        return {"payer": "buyer"}


def customs(inner, node):
    return chain(DutyWithTerms, duty=chain(inner, assign_payer=node))


customs_broken = partial(customs, Duty, assign_payer)
customs_fixed = partial(customs, DutyWithTerms, assign_payer)
customs_caught = partial(customs, Duty, assign_payer_or_buyer)


class Booking(MessagesState):
    seat: str


class SeatNumberBooking(MessagesState):
    seat_number: str


@tool
def choose_seat(seat: str, runtime: ToolRuntime) -> Command:
    """Reserve a seat."""
    return Command(update={"seat": seat, "messages": [result(runtime, f"{seat} reserved")]})


@tool
def print_ticket(runtime: ToolRuntime) -> str:
    """Print the ticket."""
    return f"ticket for {runtime.state['seat']}"


USHER = on_words(reserve=("choose_seat", {"seat": "F7"}), ticket=("print_ticket", {}))


def usher(state):
    return {"messages": [USHER.invoke(state["messages"])]}


def cinema(state):
    return tool_loop(state, usher, ToolNode([choose_seat, print_ticket], handle_tool_errors=True))


cinema_broken = partial(cinema, MessagesState)
cinema_fixed = partial(cinema, Booking)
cinema_other_name = partial(cinema, SeatNumberBooking)


class Reminder(BaseModel):
    patient: str
    text: str = ""


class LocalReminder(Reminder):
    locale: str = "en"


class LanguageReminder(Reminder):
    language: str = "en"


def compose(state):
    greeting = {"en": "Hello", "cy": "Helo"}[getattr(state, "locale", "en")]
    return {"text": f"{greeting} {state.patient}"}


def reminders(state):
    return chain(state, compose=compose)


reminders_broken = partial(reminders, Reminder)
reminders_fixed = partial(reminders, LocalReminder)
reminders_other_name = partial(reminders, LanguageReminder)


class Order(TypedDict):
    loaves: int


class Bake(Order):
    label: str


class Dough(TypedDict):
    flour_g: int


def weigh(state: Order) -> Dough:
    return {"flour_g": 500 * state["loaves"]}


def label(state: Dough):
    return {"label": f"{state['flour_g']} g"}


def bakery():
    return chain(Bake, {"input_schema": Order}, weigh=weigh, label=label)


CASES = [
    fault(
        "vet-dose-input-schema",
        "The state declares weight_kg and the input schema does not, so an async node cannot work out a dose.",
        pharmacy_broken,
        [Call("pet-1", {"drug": "wormer"}), Call("pet-2", {"drug": "carprofen", "weight_kg": 32})],
        unless_value("dose_mg", {"pet-1": 50, "pet-2": 64}),
        key="weight_kg",
        failing=("pet-2",),
        fixed=pharmacy_fixed,
        wrong=(pharmacy_default,),
        is_async=True,
    ),
    fault(
        "customs-subgraph-schema",
        "The parent holds incoterm, and the subgraph that needs it does not declare it.",
        customs_broken,
        [Call("entry-1", {"goods_value": 40}), Call("entry-2", {"goods_value": 900, "incoterm": "DDP"})],
        unless_value("payer", {"entry-1": "nobody", "entry-2": "seller"}),
        key="incoterm",
        failing=("entry-2",),
        fixed=customs_fixed,
        wrong=(customs_caught,),
    ),
    fault(
        "cinema-undeclared-command",
        "One tool writes an undeclared seat, and a turn later ToolNode turns the reader's KeyError into a message.",
        cinema_broken,
        [Call("show-1", say("Hello")), Call("show-2", say("Reserve F7")), Call("show-2", say("My ticket, please"))],
        unless_reply({"show-2": "ticket for F7"}),
        key="seat",
        failing=("show-2",),
        fixed=cinema_fixed,
        wrong=(cinema_other_name,),
    ),
    fault(
        "dentist-pydantic-silent",
        "A Pydantic state has no locale field, so a Welsh speaker is reminded in English and nothing raises.",
        reminders_broken,
        [Call("recall-1", {"patient": "Tom"}), Call("recall-2", {"patient": "Carys", "locale": "cy"})],
        unless_value("text", {"recall-1": "Hello Tom", "recall-2": "Helo Carys"}),
        key="locale",
        failing=("recall-2",),
        fixed=reminders_fixed,
        wrong=(reminders_other_name,),
    ),
    Case(
        "bakery-private-state",
        "Two nodes share a key that only a node's own input schema declares, which is how private state works.",
        bakery,
        [Call("bake-1", {"loaves": 2}), Call("bake-2", {"loaves": 5})],
        unless_value("label", {"bake-1": "1000 g", "bake-2": "2500 g"}),
        resembles="missing-key",
    ),
]
