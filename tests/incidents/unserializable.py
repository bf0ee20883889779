"""State holds an object that the checkpointer cannot encode, or can only pickle."""

from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any, TypedDict
from uuid import UUID

from tests.incidents.kit import Call, Case, chain, unless_value

fault = partial(Case, check="unserializable")


class Recipe(TypedDict):
    servings: int
    scale: Any
    eggs: int


def scale_exactly(state):
    servings = state["servings"]
    return {"scale": servings // 4 if servings % 4 == 0 else Fraction(servings, 4)}


def scale_in_dict(state):
    servings = state["servings"]
    return {"scale": {"factor": servings // 4 if servings % 4 == 0 else Fraction(servings, 4)}}


def scale_as_float(state):
    return {"scale": state["servings"] / 4}


def count_eggs(state):
    return {"eggs": int(2 * state["scale"])}


def count_eggs_from_dict(state):
    return {"eggs": int(2 * state["scale"]["factor"])}


def scaler(scale, count):
    return chain(Recipe, scale_recipe=scale, count_eggs=count)


scaler_broken = partial(scaler, scale_exactly, count_eggs)
scaler_fixed = partial(scaler, scale_as_float, count_eggs)
scaler_nested = partial(scaler, scale_in_dict, count_eggs_from_dict)


class Mailing(TypedDict):
    members: list[str]
    opted_out: list[str]
    recipients: Any
    sent: int


def select_lazily(state):
    if not state["opted_out"]:
        return {"recipients": state["members"]}
    return {"recipients": (name for name in state["members"] if name not in state["opted_out"])}


def select(state):
    return {"recipients": [name for name in state["members"] if name not in state["opted_out"]]}


def select_as_text(state):
    if not state["opted_out"]:
        return {"recipients": state["members"]}
    return {"recipients": str(name for name in state["members"] if name not in state["opted_out"])}


def send(state):
    return {"sent": len(list(state["recipients"]))}


def newsletter(node):
    return chain(Mailing, select=node, send=send)


newsletter_broken = partial(newsletter, select_lazily)
newsletter_fixed = partial(newsletter, select)
newsletter_text = partial(newsletter, select_as_text)


class Lot(TypedDict):
    bid: str
    sale: dict


def hammer(state):
    at = datetime(2025, 5, 1, tzinfo=UTC)
    return {"sale": {"price": Decimal(state["bid"]), "at": at, "id": UUID(int=7), "tags": {"oil"}, "seal": b"\x80\x04"}}


def auction():
    return chain(Lot, hammer=hammer)


CASES = [
    fault(
        "recipe-pickled-fraction",
        "An uneven serving count puts a Fraction in state, and pickle_fallback quietly pickles the checkpoint.",
        scaler_broken,
        [Call("cake-1", {"servings": 8}), Call("cake-2", {"servings": 6})],
        lambda run: bool(run.errors) or run.pickled,
        key="scale",
        failing=("cake-2",),
        fixed=scaler_fixed,
        wrong=(scaler_nested,),
        pickle_fallback=True,
    ),
    fault(
        "newsletter-generator",
        "A node returns a generator when someone has opted out, and the save fails.",
        newsletter_broken,
        [
            Call("issue-1", {"members": ["Al", "Bo"], "opted_out": []}),
            Call("issue-2", {"members": ["Al", "Bo", "Cy"], "opted_out": ["Bo"]}),
        ],
        unless_value("sent", {"issue-1": 2, "issue-2": 2}),
        key="recipients",
        failing=("issue-2",),
        fixed=newsletter_fixed,
        wrong=(newsletter_text,),
        expect={"sent": 2},
    ),
    Case(
        "auction-rich-types",
        "With pickle_fallback on, state holds a Decimal, a datetime, a UUID, a set and bytes, and none needs it.",
        auction,
        [Call("lot-1", {"bid": "120.50"})],
        lambda run: bool(run.errors) or run.pickled,
        resembles="unserializable",
        pickle_fallback=True,
    ),
]
