"""Wrong fixes that make the symptom itself go away, so that only the values show them up."""

import operator
from functools import partial
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import Command

from tests.incidents.kit import Call, Case, chain, unless_value


def case(name, story, graphs, sent, ending, **labels):
    """One failing thread. `graphs` are broken, fixed and wrong; `ending` is a key and its right value."""
    broken, fixed, wrong = graphs
    oracle = unless_value(ending[0], {"t": ending[1]})
    traffic = [Call("t", one) for one in sent]
    return Case(name, story, broken, traffic, oracle, failing=("t",), fixed=fixed, wrong=(wrong,), **labels)


class Basket(TypedDict, total=False):
    item: str
    basket: list
    count: int


def add_in_place(state):
    state.setdefault("basket", []).append(state["item"])


def add_and_return(state):
    state.setdefault("basket", []).append(state["item"])
    return state


def add_and_return_nothing_new(state):
    state.setdefault("basket", []).append(state["item"])
    return {"basket": []}


def till(add):
    return chain(Basket, add=add, total=lambda state: {"count": len(state["basket"])})


till_broken, till_fixed = partial(till, add_in_place), partial(till, add_and_return)
till_empty = partial(till, add_and_return_nothing_new)


class Net(TypedDict, total=False):
    net: int
    gross: int


class Taxed(Net, total=False):
    vat: int


def fifth(state):
    return {"vat": state["net"] // 5}


def invoice(state, tax):
    return chain(state, tax=tax, total=lambda state: {"gross": state["net"] + state["vat"]})


invoice_broken, invoice_fixed = partial(invoice, Net, fifth), partial(invoice, Taxed, fifth)
invoice_flat = partial(invoice, Taxed, lambda state: {"vat": 1})


class Freight(TypedDict, total=False):
    kg: int
    rate: int
    cost: int


def by_rate(state):
    return {"cost": state["kg"] * state["rate"]}


def by_rate_or_free(state):
    return {"cost": state["kg"] * state.get("rate", 0)}


def freight(after, price):
    builder = StateGraph(Freight).add_node("fetch", lambda state: {"rate": 7}).add_node("price", price)
    return builder.add_edge(START, "fetch").add_edge(after, "price").compile()


freight_broken, freight_fixed = partial(freight, START, by_rate), partial(freight, "fetch", by_rate)
freight_free = partial(freight, START, by_rate_or_free)


class Survey(TypedDict, total=False):
    address: str
    flood: str
    crime: str


def survey(passes_on, checks):
    def flood(state):
        return {**passes_on(state), "flood": "low"}

    def crime(state):
        return {**passes_on(state), "crime": "high"}

    builder = StateGraph(Survey).add_node("check_flood", flood).add_node("check_crime", crime)
    for check in checks:
        builder.add_edge(START, check)
    return builder.compile()


survey_broken = partial(survey, dict, ["check_flood", "check_crime"])
survey_fixed = partial(survey, lambda state: {}, ["check_flood", "check_crime"])
survey_halved = partial(survey, dict, ["check_flood"])


def laundry(kind):
    state = TypedDict("Laundry", {"item": str, "items": kind}, total=False)  # noqa: UP013
    return chain(state, add=lambda state: {"items": [*state.get("items", []), state["item"]]})


laundry_broken, laundry_fixed = partial(laundry, Annotated[list, operator.add]), partial(laundry, list)
laundry_unique = partial(laundry, Annotated[list, lambda old, new: list(dict.fromkeys(old + new))])


class Pages(TypedDict, total=False):
    page: int
    last: int
    rows: int


def pager(step, route):
    builder = StateGraph(Pages).add_node("fetch", lambda s: {"rows": s["page"] * 10, "page": s["page"] + step})
    return builder.add_edge(START, "fetch").add_conditional_edges("fetch", route, ["fetch", END]).compile()


def while_more(state):
    return "fetch" if state["page"] <= state["last"] else END


pager_broken, pager_fixed = partial(pager, 0, while_more), partial(pager, 1, while_more)
pager_once = partial(pager, 0, lambda state: END)


def diary(reducer):
    state = TypedDict("Diary", {"text": str, "facts": Annotated[list, reducer]}, total=False)  # noqa: UP013
    return chain(state, learn=lambda state: {"facts": [state["text"] * 60]})


diary_broken, diary_fixed = partial(diary, operator.add), partial(diary, lambda old, new: (old + new)[-2:])
diary_frozen = partial(diary, lambda old, new: (old + new)[:2])


def pantry(kind, add):
    state = TypedDict("Pantry", {"jar": str, "jars": kind}, total=False)  # noqa: UP013
    return chain(state, shelve=lambda state: {"jars": add(state.get("jars", []), state["jar"])})


ADDING, WINDOW = Annotated[list, operator.add], Annotated[list, lambda old, new: (old + new)[-2:]]
pantry_fixed = partial(pantry, ADDING, lambda jars, jar: [jar])
pantry_window = partial(pantry, WINDOW, lambda jars, jar: [jar])
pantry_doubled = partial(pantry, ADDING, lambda jars, jar: [*jars, jar])
pantry_replaced = partial(pantry, list, lambda jars, jar: [jar])
JARS = [{"jar": jar} for jar in ("plum", "fig", "pear", "lime")]


def viewing(kind, passes_on):
    state = TypedDict("Viewing", {"house": kind, "roof": str, "damp": str}, total=False)  # noqa: UP013
    builder = StateGraph(state)
    for part in ("roof", "damp"):
        builder.add_node(f"see_{part}", lambda s, part=part: {**passes_on(s), part: "sound"}).add_edge(
            START, f"see_{part}"
        )
    return builder.compile()


viewing_broken, viewing_fixed = partial(viewing, str, dict), partial(viewing, str, lambda state: {})
viewing_tripled = partial(viewing, Annotated[str, operator.add], dict)


class Oven(TypedDict, total=False):
    dial: str
    celsius: int


def oven(**nodes):
    return chain(Oven, note=lambda state: {}, **nodes)


oven_broken = partial(oven, set_heat=lambda state: {"celsius": int(state["dial"])})
oven_renamed = partial(oven, read_dial=lambda state: {"celsius": int(state["dial"].removesuffix("C"))})
oven_cold = partial(oven)


class Menu(TypedDict, total=False):
    dishes: list
    sweets: list
    card: str


def kitchen(pastry_key, print_card):
    builder = StateGraph(Menu).add_node("print", lambda state: {"card": ", ".join(print_card(state))})
    for cook, update in {"grill": {"dishes": ["trout"]}, "pastry": {pastry_key: ["tart"]}}.items():
        builder.add_node(cook, lambda state, update=update: update).add_edge(START, cook).add_edge(cook, "print")
    return builder.compile()


kitchen_broken = partial(kitchen, "dishes", lambda state: state["dishes"])
kitchen_fixed = partial(kitchen, "sweets", lambda state: state["dishes"] + state["sweets"])
kitchen_unread = partial(kitchen, "sweets", lambda state: state["dishes"])


class Relay(TypedDict, total=False):
    notes: Annotated[list, operator.add]


def relay(is_done, first="scout"):
    def lead(state):
        return Command(goto=END if is_done(state["notes"]) else first)

    builder = StateGraph(Relay).add_node(lead).add_edge(START, "lead")
    return builder.add_node("scout", lambda state: Command(goto="lead", update={"notes": ["clear"]})).compile()


relay_broken, relay_fixed = (
    partial(relay, lambda notes: "Clear" in notes),
    partial(relay, lambda notes: "clear" in notes),
)
relay_idle = partial(relay, lambda notes: "Clear" in notes, END)


CASES = [
    case(
        "kitchen-moved-and-never-read",
        "Two branches write one key; the wrong fix moves one value to a key that nothing reads.",
        (kitchen_broken, kitchen_fixed, kitchen_unread),
        [{}],
        ("card", "trout, tart"),
        check="parallel-write",
    ),
    case(
        "relay-ends-before-the-work",
        "Two nodes hand over to each other for ever; the wrong fix never starts the worker.",
        (relay_broken, relay_fixed, relay_idle),
        [{"notes": []}],
        ("notes", ["clear"]),
        check="loop",
    ),
    case(
        "pantry-doubled-then-windowed",
        "A list doubles; the wrong fix is right for two turns, and keeps only two items.",
        (pantry_doubled, pantry_fixed, pantry_window),
        JARS,
        ("jars", ["plum", "fig", "pear", "lime"]),
        check="duplicated-items",
    ),
    case(
        "pantry-replaced-then-windowed",
        "A list is replaced; the wrong fix is right for two turns, and keeps only two items.",
        (pantry_replaced, pantry_fixed, pantry_window),
        JARS[:3],
        ("jars", ["plum", "fig", "pear"]),
        check="overwritten-list",
    ),
    case(
        "viewing-copies-added-up",
        "Two branches hand back a key unchanged; the wrong fix gives it a reducer that joins the copies.",
        (viewing_broken, viewing_fixed, viewing_tripled),
        [{"house": "Elm"}],
        ("house", "Elm"),
        check="parallel-write",
    ),
    case(
        "oven-node-renamed-or-removed",
        "The right fix renames the node that failed; the wrong fix removes it.",
        (oven_broken, oven_renamed, oven_cold),
        [{"dial": "180C"}],
        ("celsius", 180),
        check="node-error",
    ),
    case(
        "till-returns-an-empty-basket",
        "A node appends in place; the wrong fix returns the key, but not the value.",
        (till_broken, till_fixed, till_empty),
        [{"item": "tea"}],
        ("count", 1),
        check="missing-key",
        cause="mutation",
    ),
    case(
        "invoice-declared-but-flat",
        "A write is dropped; the wrong fix declares the key and writes another value.",
        (invoice_broken, invoice_fixed, invoice_flat),
        [{"net": 100}],
        ("gross", 120),
        check="missing-key",
        cause="schema",
    ),
    case(
        "freight-read-in-the-same-step",
        "A node reads what its sibling is writing; the wrong fix falls back to zero.",
        (freight_broken, freight_fixed, freight_free),
        [{"kg": 2}],
        ("cost", 14),
        check="missing-key",
        cause="unset",
    ),
    case(
        "survey-branch-cut-off",
        "Two branches hand back the whole state; the wrong fix disconnects one.",
        (survey_broken, survey_fixed, survey_halved),
        [{"address": "1 Quay"}],
        ("crime", "high"),
        check="parallel-write",
    ),
    case(
        "laundry-second-shirt",
        "A node and its reducer both append; the wrong fix drops honest repeats too.",
        (laundry_broken, laundry_fixed, laundry_unique),
        [{"item": item} for item in ("shirt", "sock", "shirt")],
        ("items", ["shirt", "sock", "shirt"]),
        check="duplicated-items",
    ),
    case(
        "pager-always-exits",
        "A cursor never advances; the wrong fix leaves after one page.",
        (pager_broken, pager_fixed, pager_once),
        [{"page": 1, "last": 3}],
        ("rows", 30),
        check="loop",
    ),
    case(
        "diary-keeps-the-oldest",
        "A list grows without bound; the wrong fix caps it at the wrong end.",
        (diary_broken, diary_fixed, diary_frozen),
        [{"text": letter} for letter in "abcdefghij"],
        ("facts", ["i" * 60, "j" * 60]),
        check="unbounded-growth",
    ),
]
