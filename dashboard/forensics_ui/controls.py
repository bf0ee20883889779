"""The library's advice names the command's flags. A page names the control that does the same."""

import re

CONTROLS = {
    "--accept": "Accept",
    "--allow-network": "Allow network",
    "--allow-writes": "Allow writes",
    "--baseline": "Baseline",
    "--config": "Config",
    "--context": "Context",
    "--contexts": "Context by thread",
    "--contract": "Contract file",
    "--expect": "Expect",
    "--graph": "Add your graph",
    "--include-errors": "Prune too",
    "--input": "Input",
    "--inputs": "Input by thread",
    "--keep": "Checkpoints to keep",
    "--key": "Judge this key",
    "--live-model": "Call the real model",
    "--live-model-in": "Real model only in",
    "--live-node": "Live nodes",
    "--live-tool": "Live tools",
    "--max-steps": "Steps a turn",
    "--may-lack": "The graph may lack",
    "--none-deleted": "No thread was deleted",
    "--older-than": "Drop finished threads older than",
    "--python": "The agent's Python",
    "--recorded-tool": "Recorded tools",
    "--replace-with": "Replace with",
    "--reply": "Model replies",
    "--serve": "Recorded nodes",
    "--set": "Values for every thread",
    "--sets": "Values by thread",
    "--store": "Store",
    "--strict": "Strict",
    "--timeout": "Seconds a run",
}
# What stands in quotes or backticks is the user's own text, and is matched only to be left alone.
_PARTS = re.compile(
    r"`(?P<quoted>--[a-z-]+)`|`[^`]*`|\"(?:[^\"\\]|\\.)*\"|\('[^']*'\)"
    r"|(?<![\w-])(?P<flag>--[a-z-]+)(?: (?:[\w.]+=JSON|G|NAME|NODE|FILE|PATH)\b)?"
)


def with_controls(sentence: str) -> str:
    if "--" not in sentence:
        return sentence
    return _PARTS.sub(_control, sentence.replace("Add the graph (`--graph`)", "Press `--graph`"))


def _control(found: re.Match[str]) -> str:
    name = CONTROLS.get(found["quoted"] or found["flag"])
    return f"“{name}”" if name else found[0]
