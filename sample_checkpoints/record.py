"""Record four days of the broken agent and one of the fixed: python sample_checkpoints/record.py [OUT]"""

import argparse
import hashlib
import random
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any
from unittest.mock import patch

import broken
import fixed
from desk_tickets import TICKETS, TICKETS_AFTER_RELEASE, Approve, Edit, Ticket
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

FIRST_MORNING = datetime(2026, 3, 9, 8, 0, tzinfo=UTC)
TICKETS_A_DAY = 9
# Each release's name, its agent, its first morning and its tickets.
RELEASES = [
    ("1.4.0", broken, FIRST_MORNING, TICKETS),
    ("1.5.0", fixed, FIRST_MORNING + timedelta(days=4), TICKETS_AFTER_RELEASE),
]


class Clock(BaseCallbackHandler):
    """The time as LangGraph sees it while recording. Models, tools and customers each take a plausible while."""

    def __init__(self) -> None:
        self.time = FIRST_MORNING
        self.random = random.Random(1042)

    def wait(self, least: float, most: float) -> None:
        self.time += timedelta(seconds=self.random.uniform(least, most))

    def on_llm_end(self, *args: Any, **kwargs: Any) -> None:
        self.wait(0.6, 2.2)

    def on_tool_start(self, *args: Any, **kwargs: Any) -> None:
        self.wait(0.05, 0.4)

    def now(self, tz: tzinfo | None = None) -> datetime:
        self.wait(0.002, 0.009)
        return self.time

    def time_ns(self) -> int:
        return round(self.time.timestamp() * 1e6) * 1000

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Drive both a checkpoint's `ts` and the time inside its UUIDv6 id, so that they agree."""
        with ExitStack() as patches:
            patches.enter_context(patch("langgraph.pregel._checkpoint.datetime", self))
            patches.enter_context(patch("langgraph.checkpoint.base.id.time", self))
            # Ids never go backwards within a process, so forget any that were made on the real clock.
            patches.enter_context(patch("langgraph.checkpoint.base.id._last_v6_timestamp", None))
            yield


def play(graph: Any, ticket: Ticket, make_input: Callable[..., Any], clock: Clock, release: str = "") -> None:
    """Run a ticket's turns on a graph that has a checkpointer. An error ends the conversation and propagates."""
    user_id = "cus_" + hashlib.sha256(ticket.customer.encode()).hexdigest()[:8]
    config = {
        "configurable": {"thread_id": ticket.thread_id},
        "metadata": {"user_id": user_id, "channel": ticket.channel, "release": release},
        "callbacks": [clock],
    }
    before_last_message: dict[str, Any] = {}
    for turn in ticket.turns:
        clock.wait(15, 110)
        if isinstance(turn, Approve):
            clock.wait(240, 600)
            graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
        elif isinstance(turn, Edit):
            graph.invoke(make_input(turn.text, **ticket.fields), {**config, **before_last_message})
        else:
            before_last_message = graph.get_state(config).config
            graph.invoke(make_input(turn, **ticket.fields), config)


def record(out: Path) -> None:
    clock = Clock()
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        draft = Path(folder, out.name)
        with closing(sqlite3.connect(draft, check_same_thread=False)) as connection, clock.installed():
            saver = SqliteSaver(connection)
            for release, agent, morning, tickets in RELEASES:
                graph = agent.graph.copy({"checkpointer": saver})
                for n, ticket in enumerate(tickets):
                    day, slot = divmod(n, TICKETS_A_DAY)
                    clock.time = morning + timedelta(days=day, hours=slot)
                    clock.wait(0, 1800)
                    handler = broken if ticket.channel == "email" else agent  # nobody updated this one
                    try:
                        play(graph, ticket, handler.ticket_input, clock, release)
                    except KeyError as error:
                        print(f"{ticket.thread_id} failed with {error!r}")
            # One file with no -wal beside it, so that it opens from a read-only install.
            connection.execute("PRAGMA journal_mode=DELETE")
            connection.execute("VACUUM")
        draft.replace(out)
    print(f"{out}: {len(TICKETS) + len(TICKETS_AFTER_RELEASE)} threads, {out.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Record the sample database.")
    parser.add_argument("out", nargs="?", type=Path, default=Path(__file__).with_name("support_desk.sqlite"))
    record(parser.parse_args().out)
