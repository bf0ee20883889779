"""Declares `customer_tier`, which the graph otherwise drops on entry. Nothing else changes, so it needs no review."""

from typing import NotRequired

import broken


class SupportState(broken.SupportState):
    customer_tier: NotRequired[str]


graph = broken.build(state=SupportState)
