import copy
import itertools
import operator
import time
import uuid
from collections import Counter, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, ValidationError, field_validator
from typing_extensions import TypedDict

from tests.checks.silent.kit import faulty, healthy, wire


class Cart(TypedDict, total=False):
    item: str
    cart: list[str]
    prefs: dict
    log: Annotated[list[str], operator.add]


def second_customer(key, *, sees_the_first):
    def traffic(app):
        app.send("first", {"item": "tea"})
        assert ("tea" in str(app.send("bad" if sees_the_first else "second", {"item": "jam"})[key])) == sees_the_first

    return traffic


@faulty("shared-state/module", key="prefs", threads=False)
def a_shallow_copy_of_nested_defaults():
    """langgraph#8314."""
    defaults = {"theme": "dark", "tags": []}

    def begin(state):
        return {"prefs": dict(defaults)}

    def tag(state):
        state["prefs"]["tags"].append(state["item"])
        return {"prefs": state["prefs"]}

    return wire(Cart, "start>begin begin>tag", begin, tag).compile(), second_customer("prefs", sees_the_first=True)


@faulty("shared-state/module", key="cart", threads=False)
def a_shared_fallback_for_get():
    """langchain-ai/langgraph-studio#77."""
    empty = []

    def add(state):
        cart = state.get("cart", empty)
        cart += [state["item"]]
        return {"cart": cart}

    return wire(Cart, "start>add", add).compile(), second_customer("cart", sees_the_first=True)


@faulty("shared-state/module", key="cart", threads=False)
def a_mutable_default_argument():
    def collect(item, found=[]):  # noqa: B006
        found.append(item)
        return found

    def add(state):
        return {"cart": list(collect(state["item"]))}

    return wire(Cart, "start>add", add).compile(), second_customer("cart", sees_the_first=True)


@faulty("shared-state/module", key="prefs", threads=False)
def a_shared_dataclass_instance():
    @dataclass
    class Prefs:
        drinks: str = ""

    usual = Prefs()

    def begin(state):
        return {"prefs": usual}

    def choose(state):
        prefs = state["prefs"]
        prefs.drinks += state["item"]
        return {"prefs": prefs}

    return wire(Cart, "start>begin begin>choose", begin, choose).compile(), second_customer(
        "prefs", sees_the_first=True
    )


@healthy("shared-state/module")
def the_defaults_are_copied_deeply():
    defaults = {"theme": "dark", "tags": []}

    def begin(state):
        return {"prefs": copy.deepcopy(defaults)}

    def tag(state):
        state["prefs"]["tags"].append(state["item"])
        return {"prefs": state["prefs"]}

    return wire(Cart, "start>begin begin>tag", begin, tag).compile(), second_customer("prefs", sees_the_first=False)


@healthy("shared-state/module")
def a_shallow_copy_changed_only_at_the_top():
    defaults, basics = {"theme": "dark", "tags": []}, ["bread"]

    def begin(state):
        return {"prefs": {**defaults}, "cart": basics}

    def choose(state):
        prefs = state["prefs"]
        prefs["theme"] = state["item"]
        return {"prefs": prefs, "cart": [*state["cart"], state["item"]]}

    graph = wire(Cart, "start>begin begin>choose", begin, choose).compile()
    return graph, second_customer("prefs", sees_the_first=False)


class Query(TypedDict, total=False):
    text: str
    error: str | None
    attempts: int
    user: str
    log: Annotated[list[str], operator.add]


def _validated(validate):
    builder = wire(Query, "start>validate apologise>close answer>close", validate)
    return builder.add_conditional_edges("validate", lambda query: "apologise" if query.get("error") else "answer")


def second_turn(thread, last):
    def traffic(app):
        app.send(thread, {"text": ""})
        assert app.send(thread, {"text": "fine"})["log"][-2] == last

    return traffic


@faulty("stale-value", key="error", note=True)
def an_error_flag_is_never_cleared():
    """langchain#36957, for a failure instead of a result."""

    def validate(query):
        return {} if query["text"] else {"error": "empty"}

    return _validated(validate).compile(), second_turn("bad", "apologise")


@faulty("stale-value", key="error", note=True)
def a_later_node_routes_by_command_on_an_old_value():
    """prasadgaikwad/langchain4j-demo#249."""

    def validate(query):
        update = {"log": ["validated"]}
        if not query["text"]:
            update["error"] = "empty"
        return update

    def decide(query):
        return Command(goto="apologise" if "error" in query else "answer")

    builder = wire(Query, "start>validate validate>decide apologise>close answer>close", validate, decide)
    return builder.compile(), second_turn("bad", "apologise")


@faulty("stale-value", key="attempts", note=True)
def a_retry_counter_is_never_reset():
    def attempt(query):
        return {"attempts": query.get("attempts", 0) + 1, "log": ["attempt"]}

    builder = wire(Query, "start>attempt", attempt)
    builder.add_conditional_edges("attempt", lambda query: "attempt" if query["attempts"] < 3 else END)

    def traffic(app):
        app.send("ok", {"text": "one"})
        assert [len(app.send("bad", {"text": text})["log"]) for text in ("one", "two")] == [3, 4]

    return builder.compile(), traffic


@healthy("stale-value")
def the_flag_is_written_on_every_path():
    def validate(query):
        return {"error": None if query["text"] else "empty"}

    return _validated(validate).compile(), second_turn("cleared", "answer")


@healthy("stale-value")
def a_login_is_meant_to_last():
    def sign_in(query):
        return {} if query.get("user") else {"user": "ada"}

    builder = wire(Query, "start>sign_in refuse>close answer>close", sign_in)
    builder.add_conditional_edges("sign_in", lambda query: "answer" if query.get("user") else "refuse")
    return builder.compile(), second_turn("signed-in", "answer")


class Review(BaseModel):
    text: str = ""
    tags: list[str] = []
    stars: int = Field(3, ge=1, le=5)
    mood: Literal["good", "poor"] = "good"
    email: str = "a@example.com"
    reply: str | None = None
    log: Annotated[list[str], operator.add] = []

    @field_validator("email")
    @classmethod
    def has_an_at(cls, email):
        assert "@" in email
        return email


def _refused(good, bad, *, routed=False):
    def read(review):
        return bad if review.text == "odd" else good

    builder = wire(Review, "start>read publish>file" + ("" if routed else " read>publish"), read)
    if routed:
        builder.add_conditional_edges("read", lambda review: "publish")

    def traffic(app):
        app.send("ok", {"text": "plain"})
        with pytest.raises(ValidationError):
            app.send("bad", {"text": "odd"})
        with suppress(ValidationError):
            app.send("bad", {"text": "odd"})

    return builder.compile(), traffic


@faulty("invalid-value/schema", key="tags", rows=True)
def text_where_a_list_is_declared():
    """langgraph#6512."""
    return _refused({"tags": ["a"]}, {"tags": "a, b"})


@faulty("invalid-value/schema", key="stars")
def a_number_out_of_range():
    return _refused({"stars": 4, "mood": "good"}, {"stars": 9, "mood": "good"})


@faulty("invalid-value/schema", key="mood")
def a_word_outside_its_literal_before_a_router():
    return _refused({"mood": "poor"}, {"mood": "Poor."}, routed=True)


@faulty("invalid-value/schema", key="email", note=True)
def a_validator_refuses():
    """langgraph#4074. It is a note for an hour, while the run may still be going."""
    return _refused({"email": "b@example.com"}, {"email": "none given"})


@faulty("invalid-value/schema", key="stars")
def the_last_node_poisons_the_next_turn():
    """langgraph#1977: nothing validates the last node's output, until the thread is used again."""

    def rate(review):
        return {"stars": "many" if review.text == "odd" else 4}

    def traffic(app):
        app.send("ok", {"text": "plain"})
        app.send("bad", {"text": "odd"})
        with pytest.raises(ValidationError):
            app.send("bad", {"text": "plain"})

    return wire(Review, "start>rate", rate).compile(), traffic


@healthy("invalid-value/schema")
def none_is_allowed_and_the_run_is_at_a_breakpoint():
    def draft(review):
        return {"reply": review.text or None}

    def traffic(app):
        app.send("sent", {"text": "thanks"})
        app.send("sent", None)
        assert app.send("waiting", {"text": ""})["reply"] is None

    return wire(Review, "start>draft draft>publish", draft).compile(interrupt_before=["publish"]), traffic


@healthy("invalid-value/schema")
def pydantic_converts_the_text():
    def rate(review):
        return {"stars": review.text or 3}

    def traffic(app):
        for thread, text in (("number", ""), ("text", "4")):
            assert app.send(thread, {"text": text})["log"] == ["publish"]

    return wire(Review, "start>rate rate>publish", rate).compile(), traffic


class Tally(TypedDict, total=False):
    word: str
    counts: Counter
    groups: dict
    recent: deque
    at: tuple[int, int]
    seen: set
    top: str


def fails_on_turn_two(error):
    def traffic(app):
        app.send("ok", {"word": "a"})
        app.send("bad", {"word": "a"})
        with pytest.raises(error):
            app.send("bad", {"word": "b"})

    return traffic


@faulty("invalid-value/type", key="counts", rows=True)
def a_counter_comes_back_as_a_dict():
    """langgraph#8184."""

    def tally(state):
        counts = state.get("counts") or Counter()
        counts.update({state["word"]: 1})
        return {"counts": counts, "top": counts.most_common(1)[0][0]}

    return wire(Tally, "start>tally", tally).compile(), fails_on_turn_two(AttributeError)


@faulty("invalid-value/type", key="groups")
def a_defaultdict_loses_its_factory():
    def group(state):
        groups = state.get("groups", defaultdict(list))
        groups[state["word"]].append(1)
        return {"groups": groups}

    return wire(Tally, "start>group", group).compile(), fails_on_turn_two(KeyError)


@faulty("invalid-value/type", key="recent")
def a_deque_loses_its_bound():
    """langgraph#8157."""

    def remember(state):
        recent = state.get("recent") or deque(maxlen=2)
        recent.append(state["word"])
        return {"recent": recent}

    def traffic(app):
        assert [len(app.send("ok", {"word": word})["recent"]) for word in "ab"] == [1, 2]
        assert [len(app.send("bad", {"word": word})["recent"]) for word in "abc"] == [1, 2, 3]

    return wire(Tally, "start>remember", remember).compile(), traffic


@faulty("invalid-value/type", key="at")
def a_tuple_is_compared_after_a_resume():
    def move(state):
        return {"at": (0, 0)}

    def arrive(state):
        if state["word"] == "ask":
            interrupt("Go on?")
        return {"top": "home" if state["at"] == (0, 0) else "lost"}

    def traffic(app):
        assert app.send("ok", {"word": "go"})["top"] == "home"
        app.send("bad", {"word": "ask"})
        assert app.resume("bad", "yes")["top"] == "lost"

    return wire(Tally, "start>move move>arrive", move, arrive).compile(), traffic


@faulty("invalid-value/type", key="seen", rows=True)
def a_set_of_tuples_cannot_be_rebuilt():
    """langgraph#8388."""

    def visit(state):
        return {"seen": (state.get("seen") or set()) | {(state["word"], 1)}}

    return wire(Tally, "start>visit", visit).compile(), fails_on_turn_two(TypeError)


@faulty("invalid-value/type", key="counts", rows=True)
def a_later_node_asks_the_dict_for_most_common():
    def tally(state):
        counts = state.get("counts") or Counter()
        counts[state["word"]] = counts.get(state["word"], 0) + 1
        return {"counts": counts}

    def rank(state):
        return {"top": state["counts"].most_common(1)[0][0]}

    return wire(Tally, "start>tally tally>rank", tally, rank).compile(), fails_on_turn_two(AttributeError)


@faulty("invalid-value/type", key="at")
def a_reloaded_tuple_is_put_in_a_set():
    def walk(state):
        visited = {(9, 9)}
        visited.add(state.get("at", (0, 0)))
        return {"at": (len(visited), 1), "top": str(hash(state.get("at", (0, 0))))}

    return wire(Tally, "start>walk", walk).compile(), fails_on_turn_two(TypeError)


def _window(reducer):
    class Window(TypedDict, total=False):
        word: str
        recent: Annotated[deque, reducer]

    def remember(state):
        return {"recent": [state["word"]]}

    return wire(Window, "start>remember", remember).compile()


def holds(thread, expected, first=None):
    def traffic(app):
        app.send("ok", {"word": "a", **copy.deepcopy(first or {})})
        app.send(thread, {"word": "a", **copy.deepcopy(first or {})})
        assert [len(app.send(thread, {"word": word})["recent"]) for word in "bc"] == expected

    return traffic


@faulty("invalid-value/type", key="recent")
def the_reducer_bounds_only_a_new_deque():
    def keep_two(old, new):
        window = copy.copy(old) or deque(maxlen=2)
        window.extend(new)
        return window

    return _window(keep_two), holds("bad", [2, 3])


@healthy("invalid-value/type")
def the_reducer_bounds_the_deque_each_time():
    return _window(lambda old, new: deque([*old, *new], maxlen=2)), holds("kept", [2, 2])


@faulty("invalid-value/type", key="recent")
def the_caller_sends_the_bounded_deque():
    def remember(state):
        state["recent"].append(state["word"])
        return {"recent": state["recent"]}

    return wire(Tally, "start>remember", remember).compile(), holds("bad", [2, 3], {"recent": deque(maxlen=2)})


@faulty("invalid-value/type", key="votes", threads=False)
def a_counter_reducer_overwrites_after_a_reload():
    def merge(old, new):
        total = old.copy()
        total.update(new)
        return total

    class Poll(TypedDict, total=False):
        word: str
        votes: Annotated[Counter, merge]

    def vote(state):
        return {"votes": {state["word"]: 1}}

    def traffic(app):
        assert [app.send("bad", {"word": "a"})["votes"]["a"] for _ in range(2)] == [1, 1]

    return wire(Poll, "start>vote", vote).compile(), traffic


def two_turns(key, expected):
    def traffic(app):
        app.send("twice", {"word": "a"})
        assert app.send("twice", {"word": "b"})[key] == expected

    return traffic


@healthy("invalid-value/type")
def the_counter_is_converted_first():
    def tally(state):
        counts = Counter(state.get("counts", {}))
        counts[state["word"]] += 2
        row, column = state.get("at", (0, 0))
        return {"counts": counts, "top": counts.most_common(1)[0][0], "at": (row + 1, column)}

    return wire(Tally, "start>tally", tally).compile(), two_turns("counts", {"a": 2, "b": 2})


@healthy("invalid-value/type")
def pydantic_rebuilds_the_counter():
    class Counted(BaseModel):
        word: str
        counts: Counter[str] = Counter()

    def tally(state):
        state.counts[state.word] += 1
        return {"counts": state.counts}

    return wire(Counted, "start>tally", tally).compile(), two_turns("counts", {"a": 1, "b": 1})


def starts_from(key, expected):
    def traffic(app):
        assert app.send("bad", {"word": "a"})[key] == expected

    return traffic


@faulty("invalid-value/default", key="limit")
def a_dataclass_default_with_a_last_wins_reducer():
    """langgraph#6569."""

    @dataclass
    class Search:
        word: str = ""
        limit: Annotated[int, lambda old, new: new] = 5
        found: int = -1

    def search(state):
        return {"found": state.limit}

    return wire(Search, "start>search", search).compile(), starts_from("found", 0)


@faulty("invalid-value/default", key="rules")
def a_list_default_from_a_factory():
    @dataclass
    class Brief:
        word: str = ""
        rules: Annotated[list[str], operator.add] = field(default_factory=lambda: ["be polite"])

    def add_rule(state):
        return {"rules": [state.word]}

    return wire(Brief, "start>add_rule", add_rule).compile(), starts_from("rules", ["a"])


@faulty("invalid-value/default", key="lives")
def an_optional_default_is_dropped_by_the_first_write():
    """langgraph#4305."""

    class Game(BaseModel):
        word: str = ""
        lives: Annotated[int | None, lambda old, new: old + new] = 3

    def lose(state):
        return {"lives": -1}

    return wire(Game, "start>lose", lose).compile(), starts_from("lives", -1)


@healthy("invalid-value/default")
def empty_defaults_and_an_optional_last_wins_key():
    class Plain(BaseModel):
        word: str = ""
        steps: Annotated[int, operator.add] = 0
        log: Annotated[list[str], operator.add] = Field(default_factory=list)
        limit: Annotated[int | None, lambda old, new: new] = 5
        plain: int = 7

    def count(state):
        return {"steps": state.limit + state.plain}

    return wire(Plain, "start>count", count).compile(), two_turns("steps", 24)


@healthy("invalid-value/default")
def the_caller_always_sends_the_whole_model():
    class Wallet(BaseModel):
        credit: Annotated[int, operator.add] = 20

    def spend(state):
        return {"credit": -3}

    def traffic(app):
        assert app.send("sent", Wallet())["credit"] == 17

    return wire(Wallet, "start>spend", spend).compile(), traffic


def _shelf(reducer, *, stable, item=lambda word: {"text": word}, turns=2):
    class Shelf(TypedDict, total=False):
        word: str
        shelf: Annotated[list, DeltaChannel(reducer)]

    def store(state):
        return {"shelf": [item(state["word"])]}

    def traffic(app):
        for turn in range(turns):
            live = app.send("shelf", {"word": f"a long description of item number {turn}"})["shelf"]
        assert (live == app.values("shelf")["shelf"]) == stable

    return wire(Shelf, "start>store", store).compile(), traffic


@faulty("invalid-value/reducer", key="shelf", threads=False)
def the_reducer_stamps_the_time():
    return _shelf(lambda old, writes: old + [{**i, "at": time.time_ns()} for w in writes for i in w], stable=False)


@faulty("invalid-value/reducer", key="shelf", threads=False)
def the_reducer_takes_only_the_last_write():
    """langgraph#8526."""
    return _shelf(lambda old, writes: old + writes[-1], stable=False)


@faulty("invalid-value/reducer", key="shelf", threads=False)
def the_reducer_numbers_items_from_a_counter():
    numbers = itertools.count()
    return _shelf(lambda old, writes: old + [[next(numbers), i["text"]] for w in writes for i in w], stable=False)


def _fills_in_ids(old, writes):
    return old + [{**item, "id": item.get("id") or uuid.uuid4().hex} for write in writes for item in write]


@faulty("invalid-value/reducer", key="shelf", threads=False)
def the_reducer_fills_in_missing_ids():
    return _shelf(_fills_in_ids, stable=False)


@healthy("invalid-value/reducer")
def the_node_always_gives_the_id():
    return _shelf(_fills_in_ids, stable=True, item=lambda word: {"id": uuid.uuid4().hex, "text": word})


@healthy("invalid-value/reducer")
def the_reducer_caps_the_list():
    return _shelf(lambda old, writes: (old + [i for w in writes for i in w])[-3:], stable=True, turns=10)


def _two_add_at_once(reducer, *, kept, edges="start>wash start>dry"):
    class Jobs(TypedDict):
        done: Annotated[list[str], reducer]

    def adds(name):
        def node(state):
            return {"done": [*state["done"], name]}

        node.__name__ = name
        return node

    def traffic(app):
        assert len(app.send("good" if kept == 3 else "bad", {"done": ["booked"]})["done"]) == kept

    return wire(Jobs, edges, adds("wash"), adds("dry")).compile(), traffic


@faulty("overwritten-list/parallel", key="done", rows=True)
def the_reducer_keeps_the_last_list():
    return _two_add_at_once(lambda old, new: new, kept=2)


@faulty("overwritten-list/parallel", key="done", rows=True)
def the_reducer_keeps_the_longest_list():
    return _two_add_at_once(lambda old, new: max(old, new, key=len), kept=2)


@healthy("overwritten-list/parallel")
def the_reducer_merges_whole_lists():
    return _two_add_at_once(lambda old, new: list(dict.fromkeys(old + new)), kept=3)


@healthy("overwritten-list/parallel")
def the_last_list_wins_but_the_nodes_take_turns():
    return _two_add_at_once(lambda old, new: new, kept=3, edges="start>wash wash>dry")


class Notes(TypedDict):
    notes: Annotated[list[str], operator.add]


def _two_turns(thread, lengths):
    def traffic(app):
        assert [len(app.send(thread, {"notes": []})["notes"]) for _ in range(2)] == lengths

    return traffic


@faulty("duplicated-items/echo", key="notes", rows=True)
def a_node_adds_a_note_and_on_its_next_run_hands_back_the_whole_list():
    def draft(state):
        return {} if state["notes"] else {"notes": ["too long", "no title"]}

    def review(state):
        return {"notes": state["notes"] if "seen" in state["notes"] else ["seen"]}

    return wire(Notes, "start>draft draft>review", draft, review).compile(), _two_turns("bad", [3, 6])


@healthy("duplicated-items/echo")
def a_node_logs_the_same_two_lines_on_each_turn():
    def review(state):
        return {"notes": ["opened", "closed"]}

    return wire(Notes, "start>review", review).compile(), _two_turns("good", [2, 4])
