"""The key is in state, and the way the tool is declared keeps the runtime from it."""

from functools import partial, wraps

from langchain.agents import AgentState, create_agent
from langchain.tools import BaseTool, ToolRuntime, tool
from pydantic import BaseModel

from tests.incidents.kit import Call, Case, on_words, say, unless_reply

fault = partial(Case, check="missing-key", cause="wrapper")


class Tenancy(AgentState):
    flat: str


class Repair(BaseModel):
    problem: str


class ReportRepair(BaseTool):
    name: str = "report_repair"
    description: str = "Send a tradesperson."
    args_schema: type[BaseModel] = Repair

    def _run(self, problem: str, runtime: ToolRuntime) -> str:
        return f"{problem} logged for {runtime.state['flat']}"


class ReportRepairAnywhere(ReportRepair):
    def _run(self, problem: str, runtime: ToolRuntime | None = None) -> str:
        return f"{problem} logged for {runtime.state['flat'] if runtime else 'the building'}"


@tool
def report_repair(problem: str, runtime: ToolRuntime) -> str:
    """Send a tradesperson."""
    return f"{problem} logged for {runtime.state['flat']}"


def lettings(repair):
    return create_agent(on_words(leak=("report_repair", {"problem": "leak"})), [repair], state_schema=Tenancy)


lettings_broken = partial(lettings, ReportRepair())
lettings_fixed = partial(lettings, report_repair)
lettings_optional = partial(lettings, ReportRepairAnywhere())


class Skier(AgentState):
    ability: str


class Slope(BaseModel):
    area: str


@tool("suggest_run", args_schema=Slope)
async def suggest_run_optional(area: str, runtime: ToolRuntime | None = None) -> str:
    """Suggest a ski run."""
    ability = runtime.state["ability"] if runtime else "expert"
    return f"{ability} run in {area}"


@tool("suggest_run", args_schema=Slope)
async def suggest_run_cautious(area: str, runtime: ToolRuntime | None = None) -> str:
    """Suggest a ski run."""
    state = runtime.state if runtime else {}
    return f"{state.get('ability', 'intermediate')} run in {area}"


@tool
async def suggest_run(area: str, runtime: ToolRuntime) -> str:
    """Suggest a ski run."""
    return f"{runtime.state['ability']} run in {area}"


def resort(suggest):
    return create_agent(on_words(ski=("suggest_run", {"area": "Nord"})), [suggest], state_schema=Skier)


resort_broken = partial(resort, suggest_run_optional)
resort_fixed = partial(resort, suggest_run)
resort_other_default = partial(resort, suggest_run_cautious)


def tidied(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs).strip()

    return wrapper


@tool("report_repair", args_schema=Repair)
@tidied
def report_repair_tidied(problem: str, runtime: ToolRuntime) -> str:
    """Send a tradesperson."""
    return f" {problem} logged for {runtime.state['flat']} "


lettings_wrapped = partial(lettings, report_repair_tidied)

TENANTS = [Call("tenant-1", say("Good morning", flat="2A")), Call("tenant-2", say("There is a leak", flat="4C"))]

CASES = [
    fault(
        "lettings-basetool-subclass",
        "A BaseTool subclass with an args_schema is never handed its runtime.",
        lettings_broken,
        TENANTS,
        unless_reply({"tenant-2": "logged for 4C"}),
        key="flat",
        failing=("tenant-2",),
        fixed=lettings_fixed,
        wrong=(lettings_optional,),
    ),
    fault(
        "ski-optional-runtime",
        "An async tool's optional runtime is silently None, so a beginner is sent down an expert run.",
        resort_broken,
        [Call("skier-1", say("Hello", ability="expert")), Call("skier-2", say("Where to ski?", ability="beginner"))],
        unless_reply({"skier-2": "beginner run"}),
        key="ability",
        failing=("skier-2",),
        visible_in_db=False,
        fixed=resort_fixed,
        wrong=(resort_other_default,),
        replay_key="ability",
        is_async=True,
    ),
    Case(
        "lettings-wraps-decorator",
        "A decorated tool has an args_schema, and functools.wraps keeps its runtime visible.",
        lettings_wrapped,
        TENANTS,
        unless_reply({"tenant-2": "logged for 4C"}),
        resembles="missing-key",
    ),
]
