"""The tools that run the user's graph, on scratch copies and with recorded model replies."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from forensics.config.contract import Contract
from forensics.diagnosis.finding import Finding
from forensics.investigation import Investigation
from forensics.mcp.answers import page
from forensics.mcp.progress import report
from forensics.mcp.reading import Offset, Since
from forensics.output.impact import impact_json
from forensics.output.replay import verify_json
from forensics.replay.options import ReplayOptions
from forensics.scan.findings import CheckResult

Values = dict[str, Any] | None


class RunningTools:
    def __init__(
        self,
        investigation: Investigation,
        options: ReplayOptions,
        contract: Contract | None,
        check: Callable[[], CheckResult],
    ) -> None:
        self._investigation, self._contract, self._check = investigation, contract, check
        self._options = replace(
            options, live_model=False, live_model_in=(), allow_network=False, allow_writes=False, approve=None
        )

    def verify(
        self,
        finding_id: str,
        limit: Annotated[int, Field(ge=1, le=10, description="The latest affected threads to replay.")] = 3,
        expect: Annotated[Values, Field(description="Final state values that a right fix gives, by path.")] = None,
        input: Annotated[Values, Field(description="What a fixed caller adds to the thread's first input.")] = None,
    ) -> str:
        """Is a finding fixed by the code as it is now on disk? Replays its threads and some healthy ones, offline.

        On `needs-review`, show the `review` to the user. Only they can approve it, with `forensics verify --approve`.
        """
        finding = self._find(finding_id)
        options = replace(self._options, expect=expect or {}, input=input or {})
        results = self._investigation.verify(finding, options, limit=limit, contract=self._contract, progress=report)
        found = verify_json(results)
        found["review"] = [{**item, "folded": len(item["folded"])} for item in found["review"]]
        return page("results", found.pop("results"), 0, **found, not_replayed=max(0, len(finding.threads) - limit))

    def impact(
        self,
        sample: Annotated[int, Field(ge=1, le=200, description="Threads to replay, besides the paused ones.")] = 30,
        since: Since = None,
        offset: Offset = 0,
    ) -> str:
        """What else does the code now on disk change? Replays recorded threads offline, grouped by first difference."""
        found = self._investigation.impact(self._options, sample=sample, since=since, progress=report)
        whole = impact_json(found)
        groups = [
            {**group, "threads": len(group["threads"]), "examples": group["threads"][:5]} for group in whole["groups"]
        ]
        about = {
            name: whole[name] for name in ("ok", "scope", "counts", "unproven", "is_partial", "not_reached", "notices")
        }
        return page("groups", groups, offset, **about)

    def _find(self, finding_id: str) -> Finding:
        """The id may come from an alert, which is made without the graph, or from `findings`."""
        plain = self._investigation.check(contract=self._contract)
        return (plain if any(f.id == finding_id for f in plain.findings) else self._check()).finding(finding_id)
