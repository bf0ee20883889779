"""The environment that the user's code sees: their own, without tracing and without real model keys."""

import os
import re
from pathlib import Path
from typing import Any

from ..hooks import after_import

PLACEHOLDER = "placeholder-not-a-key"
PROVIDERS = (
    *("OPENAI", "AZURE_OPENAI", "ANTHROPIC", "GOOGLE", "GEMINI", "MISTRAL", "COHERE", "GROQ", "TOGETHER"),
    *("FIREWORKS", "DEEPSEEK", "XAI", "OPENROUTER", "PPLX", "NVIDIA", "CEREBRAS", "VOYAGE", "TAVILY"),
)
FIXED = {
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGFUSE_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
    "LANGGRAPH_STRICT_MSGPACK": "true",
}
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*))""", re.MULTILINE
)


def prepare(target: dict[str, Any], *, keep_keys: bool) -> None:
    if target["env_file"] and Path(target["env_file"]).is_file():
        _load_env_file(Path(target["env_file"]))
    os.environ.update(target["env"] or {})
    os.environ.update(FIXED)
    for name in ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER"):  # langchain-core raises when it sees these
        os.environ.pop(name, None)
    if not keep_keys:
        os.environ.update({f"{provider}_API_KEY": PLACEHOLDER for provider in PROVIDERS})
        for name in ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN"):
            os.environ.pop(name, None)
    # Many modules switch tracing back on as they are imported, so the variables are not enough.
    after_import("langsmith.utils", _never_trace)
    after_import("langsmith.client", _never_upload)


def _load_env_file(path: Path) -> None:
    for name, double, single, bare in _ASSIGNMENT.findall(path.read_text(encoding="utf-8-sig", errors="replace")):
        text = double.replace("\\n", "\n").replace('\\"', '"') or re.sub(r"\s+#.*", "", bare).strip()
        os.environ[name] = single or re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], ""), text)


def _never_trace(module: Any) -> None:
    module.tracing_is_enabled = lambda *args, **kwargs: False


def _never_upload(module: Any) -> None:
    for name in ("create_run", "update_run", "batch_ingest_runs", "multipart_ingest"):
        setattr(module.Client, name, lambda *args, **kwargs: None)
