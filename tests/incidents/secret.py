"""A credential reaches the database. Every one here is fake."""

from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import after_agent
from langchain.tools import tool
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime

from tests.incidents.kit import Call, Case, chain, on_words, say

fault = partial(Case, check="secret")

API_KEY = "sk-not-a-real-key-4f9Qx27LmZ81bTc5Vw03"
PASSWORD = "not-a-real-Pw83kq"


def leaked(run):
    return bool(run.errors) or b"not-a-real" in run.stored


@dataclass
class Credentials:
    api_key: str


class Caption(TypedDict):
    image: str
    plan: str


def pick_plan(state, config: RunnableConfig):
    return {"plan": "own key" if config["configurable"].get("api_key") else "shared"}


def pick_plan_from_context(state, runtime: Runtime[Credentials]):
    return {"plan": "own key" if runtime.context else "shared"}


def captions(node):
    return chain(Caption, {"context_schema": Credentials}, pick_plan=node)


captions_broken = partial(captions, pick_plan)
captions_fixed = partial(captions, pick_plan_from_context)


@tool("show_settings")
def dump_settings() -> str:
    """Show the service's settings."""
    return f"LOG_LEVEL=info\nOPENAI_API_KEY={API_KEY}"


@tool
def show_settings() -> str:
    """Show the service's settings."""
    return "LOG_LEVEL=info\nOPENAI_API_KEY=[REDACTED]"


@after_agent
def scrub(state, runtime):
    dirty = [m for m in state["messages"] if API_KEY in m.text]
    return {"messages": [m.model_copy(update={"content": m.text.replace(API_KEY, "[REDACTED]")}) for m in dirty]}


def ops_bot(settings, middleware):
    return create_agent(on_words(settings=("show_settings", {})), [settings], middleware=middleware)


ops_broken = partial(ops_bot, dump_settings, ())
ops_fixed = partial(ops_bot, show_settings, ())
ops_scrubbed = partial(ops_bot, dump_settings, (scrub,))


class Backup(TypedDict):
    remote: bool
    source: str
    report: str


class BackupReport(TypedDict):
    remote: bool
    report: str


def locate(state):
    return {"source": f"postgresql://backup:{PASSWORD}@db.example/shop" if state["remote"] else "sqlite:///shop.db"}


def locate_without_password(state):
    return {"source": "postgresql://backup@db.example/shop" if state["remote"] else "sqlite:///shop.db"}


def dump(state):
    return {"report": f"dumped {state['source'].rsplit('/', 1)[-1]}"}


def backups(node):
    return chain(Backup, locate=node, dump=dump)


def backups_in_subgraph():
    return chain(BackupReport, job=backups(locate))


backups_broken = partial(backups, locate)
backups_fixed = partial(backups, locate_without_password)


class Guide(TypedDict):
    service: str
    settings: dict


def explain_setup(state):
    settings = {
        "api_key": "<your key here>",
        "api_key_env": "BILLING_API_KEY",
        "password": "********",
        "max_tokens": 4096,
        "authorization": "Bearer ${TOKEN}",
        "docs": "https://docs.example/setup?tokenizer=default&sort_key=name",
    }
    return {"settings": settings}


def setup_guide():
    return chain(Guide, explain_setup=explain_setup)


CASES = [
    fault(
        "captions-key-in-configurable",
        "A customer's API key is passed in configurable, which LangGraph copies into every checkpoint's metadata.",
        captions_broken,
        [Call("photo-1", {"image": "a.png"}), Call("photo-2", {"image": "b.png"}, config={"api_key": API_KEY})],
        leaked,
        key="api_key",
        failing=("photo-2",),
        fixed=captions_fixed,
        caller_fix=True,
        config={"api_key": None},
        context={"api_key": API_KEY},
    ),
    fault(
        "ops-key-in-tool-output",
        "A tool prints the service's environment, and the model repeats it.",
        ops_broken,
        [Call("ops-1", say("Hello")), Call("ops-2", say("Show the settings"))],
        leaked,
        key="messages",
        failing=("ops-2",),
        fixed=ops_fixed,
        wrong=(ops_scrubbed,),
        live_model=True,
    ),
    fault(
        "backups-password-in-url",
        "A node keeps a database URL in state with its password in it.",
        backups_broken,
        [Call("backup-1", {"remote": False}), Call("backup-2", {"remote": True})],
        leaked,
        key="source",
        failing=("backup-2",),
        fixed=backups_fixed,
        wrong=(backups_in_subgraph,),
    ),
    Case(
        "setup-guide-placeholders",
        "Settings with secret-sounding names hold placeholders, masks and the names of variables.",
        setup_guide,
        [Call("guide-1", {"service": "billing"}, context={"api_key": API_KEY})],
        leaked,
        resembles="secret",
    ),
]
