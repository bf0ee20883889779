"""Everything that a verdict rests on, apart from the runs."""

from dataclasses import dataclass
from typing import Any

from forensics.config.contract import Contract
from forensics.config.settings import Settings
from forensics.core.model import History
from forensics.diagnosis.finding import Occurrence
from forensics.diagnosis.trial import Run, Trial
from forensics.privacy.masker import Masker
from forensics.replay.options import ReplayOptions


@dataclass(frozen=True)
class Terms:
    fault: Occurrence | None
    recorded: History
    known: tuple[Occurrence, ...]  # all that the recorded thread showed
    options: ReplayOptions
    settings: Settings
    contract: Contract | None
    masker: Masker | None  # for values that a reason quotes

    def trial(self, fault: Occurrence, run: Run, baseline: Run | None, supplied: dict[str, Any]) -> Trial:
        expected = frozenset(path.partition(".")[0] for path in self.options.expect)
        context = self.options.context
        return Trial(fault, self.recorded, run, baseline, self.settings, self.contract, supplied, context, expected)
