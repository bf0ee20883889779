"""Recognises credentials, by their own shape or by the name that they are stored under."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from forensics.core.values import Typed, as_list

MASK_START = "[masked"
_PIECE = 1_000_000  # characters


class Secret(NamedTuple):
    kind: str
    certain: bool = True  # False for a plain word under a name such as `password`: masked, but only worth a note


class Pattern(NamedTuple):
    kind: str
    hints: tuple[str, ...]  # one of these must be in the lower-cased text; far cheaper than the expression
    expression: str  # the last group that matches is the secret


_START = r"(?:(?<![A-Za-z0-9_-])|(?<=%[0-9A-F]{2}))"  # not inside a word, but after the %20 or %3D of a URL
_QUOTE = r"""\\{0,3}["']"""  # also inside JSON that is itself inside a string
_NAMES = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret(?:[_-]?(?:access[_-]?)?key)?|api[_-]?key|token|signature|sig|accountkey)"
)
PATTERNS = (
    Pattern(
        "private key",
        ("private key",),
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[^-]|-(?!----)){8,}+(?:-----END[A-Z ]*-----)?",
    ),
    Pattern("Anthropic key", ("sk-ant-",), _START + r"sk-ant-[\w-]{16,}"),
    Pattern("API key", ("sk-",), _START + r"sk-(?:proj|svcacct|admin|or|live|test|lf)-[\w-]{16,}"),
    Pattern("API key", ("sk-",), _START + r"sk-(?=[\w-]*[A-Z\d])[\w-]{20,}"),
    Pattern("Stripe key", ("k_live_", "k_test_", "whsec_"), _START + r"(?:[sr]k_(?:live|test)|whsec)_[\w-]{10,}"),
    Pattern("LangSmith key", ("lsv2_",), _START + r"lsv2_(?:pt|sk)_[\w-]{16,}"),
    Pattern("API key", ("gsk_", "hf_", "r8_", "npm_"), _START + r"(?:gsk|hf|r8|npm)_[A-Za-z0-9]{30,}"),
    Pattern("API key", ("xai-", "pplx-", "tvly-"), _START + r"(?:xai|pplx|tvly)-(?=[\w-]*[A-Z\d])[\w-]{24,}"),
    Pattern("Google key", ("aiza", "ya29."), _START + r"(?:AIza[\w-]{35}(?![\w+/-])|ya29\.[\w-]{20,})"),
    Pattern("AWS key", ("akia", "asia"), r"(?<![\w+/])A[KS]IA[A-Z0-9]{16}(?![\w+/])"),
    Pattern("GitHub token", ("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), _START + r"gh[pousr]_[\w-]{20,}"),
    Pattern("GitHub token", ("github_pat_",), _START + r"github_pat_[\w-]{20,}"),
    Pattern("GitLab token", ("glpat-",), _START + r"glpat-[\w-]{16,}"),
    Pattern("Slack token", ("xox",), _START + r"xox[abeprs]-[\w-]{10,}"),
    Pattern("Slack webhook", ("hooks.slack",), r"hooks\.slack\.com/services/([\w/-]{20,})"),
    Pattern("JWT", ("eyj",), _START + r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{4,}"),
    Pattern("bearer token", ("bearer ",), r"(?i:\bbearer) +((?=[\w.~+/-]*(?:\d|[_-]\w+[_-]))[\w.~+/-]{11,}[\w=]=*)"),
    Pattern(
        "basic credentials",
        ("authorization",),
        rf"(?i)authorization(?:{_QUOTE})?[:= ]+(?:{_QUOTE})?(?:basic|token) +([\w+/=-]{{8,}})",
    ),
    Pattern("password in a URL", ("://",), r"://[^\s:/@\"']*:([^\s/\"']{3,200})@[\w\[]"),
)
# `password=...` or `"api_key": "..."` inside text. The name is then judged like any dict key.
_ASSIGNMENT = re.compile(rf"{_NAMES}(?:{_QUOTE})? ?(?:=|:) ?(?:{_QUOTE})?([^\s\"'\\&,;<>(){{}}\[\]]{{6,}})")
_ESCAPED_SPACE = re.compile(r"\\+(?:[nrt]|u00a0|xa0)")
_NAME_BEFORE = re.compile(r"[\w-]*\Z")
_SPOKEN = re.compile(r"(?:password|passphrase|api key|token) is:? ((?=\S*[\d_-])[^\s\"']{7,}[^\s\"'.,;])")
_COMPILED = [(pattern, re.compile(pattern.expression)) for pattern in PATTERNS]

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:(?P<password>pass(?:word|wd|phrase)s?|pwd)"
    r"|(?P<key>(?:api|access|secret|private|signing|encryption|license|subscription|account|service|master"
    r"|admin|app|auth|client|consumer|developer|gateway|partner|vendor|webhook|anthropic|openai|stripe)_?keys?)"
    r"|(?P<token>token|(?:access|refresh|auth|api)_tokens|jwt|bearer)"
    r"|(?P<credential>secret|credentials?|authorization|auth|auth_header|cookie|sig|amz_signature))$"
)
_NOT_SECRET_NAME = re.compile(
    r"(?:page|paging|pagination|next|prev|previous|cursor|continuation|continue|sync|delta|resume|idempotency|dedupe?"
    r"|request|trace|correlation|cancel|cancellation|change|lock|version|search|scroll|start|stop|end|last|first"
    r"|eos|bos|pad|unk|mask|sep|cls|per|max|min|public|publishable)_?token$|^(?:has|is|needs?|requires?|use|reset|forgot)_"
)
_PLACEHOLDER = re.compile(
    r"(?i).*redacted|.{0,12}(?:\*{3,}|x{4,}|\.\.\.|…).{0,4}$|your[_-]|[\[<${%]|(?:env|vault|arn|secrets?|ref|op):"
)
# The name of an environment variable, a file or an endpoint says where the secret is, and is not one.
_POINTER = re.compile(r"[A-Z]+(?:_[A-Z]+)+|[~.]?(?:/[a-zA-Z_.][a-z\d_.-]*)+|https?://[^?@]*")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) +")


@lru_cache(maxsize=8192)
def _kind_by_name(name: str) -> str | None:
    plain = re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[-80:])).lower()
    found = _SECRET_NAME.search(plain)
    if not found or _NOT_SECRET_NAME.search(plain):
        return None
    return "API key" if found.lastgroup == "key" else found.lastgroup


def _named(name: str, text: str) -> tuple[str, Secret] | None:
    kind = _kind_by_name(name)
    if kind is None:
        return None
    if scheme := _SCHEME.match(text):
        text, kind = text[scheme.end() :], "bearer token" if scheme[0].lower().startswith("bearer") else kind
    if not text or _PLACEHOLDER.match(text[:200]) or _POINTER.fullmatch(text):
        return None
    if kind == "password":
        return text, Secret(kind, certain=len(text) >= 6 and " " not in text and not text.replace("_", "").isalpha())
    worded = text.replace("_", "").isalpha() and len(text) < 20
    sentence = " " in text and "=" not in text
    return None if len(text) < 8 or worded or sentence else (text, Secret(kind))


def is_secret_name(name: str) -> bool:
    return _kind_by_name(name) is not None


def _under(name: str, value: Any) -> Iterator[tuple[str, Secret]]:
    """A list holds several secrets. A dict may hold a name or a date beside one, so its parts are only masked."""
    is_record = isinstance(value, dict)
    if is_record and (isinstance(value, Typed) or _kind_by_name(name) not in ("password", "API key")):
        return
    parts = value.values() if is_record else as_list(value)
    for part in parts:
        if isinstance(part, str) and (named := _named(name, part)):
            yield named[0], Secret(named[1].kind, named[1].certain and not is_record)


def find_secrets(values: Iterable[Any]) -> dict[str, Secret]:
    """Every credential inside the values, by its text. Shared parts are read once."""
    found: dict[str, Secret] = {}
    texts: list[str] = []
    seen: set[int] = set()
    roots = list(values)  # keeps every container alive, so that ids stay unique
    stack = roots.copy()
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            if len(value) > 10 and id(value) not in seen:
                seen.add(id(value))
                texts.append(value)
        elif isinstance(value, dict):
            if id(value) not in seen:
                seen.add(id(value))
                _read_entries(value, found, stack)
        elif isinstance(value, list) and id(value) not in seen:
            seen.add(id(value))
            if len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], str) and len(value[0]) < 40:
                _read_entries({value[0]: value[1]} if " " not in value[0] else {}, found, [])  # a header as a pair
            stack += value
        elif isinstance(value, bytes) and len(value) < 100_000:
            texts.append(value.decode(errors="ignore"))
    for piece in _pieces(texts):
        found |= secrets_in_text(piece)
    return found


def _pieces(texts: list[str]) -> Iterator[str]:
    """Short texts joined, since each search has a fixed cost, and long ones cut, since it copies what it searches."""
    short = [text for text in texts if len(text) < _PIECE // 100]
    yield from ("\n".join(short[start : start + 200]) for start in range(0, len(short), 200))
    for text in (text for text in texts if len(text) >= _PIECE // 100):
        # Pieces overlap by more than any secret's length, so each is whole in one of them.
        yield from (text[start : start + _PIECE + 20_000] for start in range(0, len(text), _PIECE))


def _read_entries(entries: dict[Any, Any], found: dict[str, Secret], stack: list[Any]) -> None:
    for name, value in entries.items():
        if type(name) is not str:
            stack += name if type(name) is tuple else ()
        elif len(name) > 20:
            stack.append(name)
        if value:
            stack.append(value)
            if type(name) is str and is_secret_name(name):
                for text, secret in _under(name, value):
                    found.setdefault(text, secret)
    if "value" in entries and type(label := entries.get("name", entries.get("key"))) is str:  # as in an env list
        for text, secret in _under(label, entries["value"]):
            found.setdefault(text, secret)
    wrapped = entries.get("value") if type(entries) is Typed and entries.name == "SecretStr" else None
    if isinstance(wrapped, str) and wrapped and not wrapped.startswith(MASK_START):
        found[wrapped] = Secret("SecretStr")


def secrets_in_text(text: str) -> dict[str, Secret]:
    found: dict[str, Secret] = {}
    # Errors are stored as their repr and tool results as JSON, where the n of an escaped line break touches the key.
    stored = text
    if "\\" in text:
        text = _ESCAPED_SPACE.sub(lambda escape: " " * len(escape[0]), text)
    # One byte a character: it is several times faster to search, and lower-casing cannot shift a position.
    lower = text.encode("ascii", "replace").lower().decode()
    for pattern, expression in _COMPILED:
        if any(map(lower.__contains__, pattern.hints)):
            for hit in expression.finditer(text):
                secret = stored[slice(*hit.span(hit.lastindex or 0))]
                if not _PLACEHOLDER.match(secret[:200]):
                    found.setdefault(secret, Secret(pattern.kind))
    for word in ("pass", "pwd", "secret", "api", "token", "sig", "accountkey"):
        at = lower.find(word)
        while at >= 0:
            if match := _ASSIGNMENT.match(lower, at):
                before = _NAME_BEFORE.search(text, max(at - 40, 0), at)
                name = (before[0] if before else "") + re.split(r"[^\w-]", text[at : match.start(1)])[0]
                named = _named(name, text[match.start(1) : match.end(1)].rstrip("."))
                if named and named[1].certain and not _is_code(named[0]):
                    found.setdefault(*named)
            elif match := _SPOKEN.match(lower, at):
                found.setdefault(text[match.start(1) : match.end(1)], Secret("credential", certain=False))
            at = lower.find(word, match.end() if match else at + 1)
    return found


def _is_code(text: str) -> bool:
    """Source code says `token = settings.token`, and counts say `token: 120000`."""
    return bool(re.fullmatch(r"[A-Za-z_]+(?:\.[A-Za-z_]+)+|[a-z_]+|[\d.]{1,9}", text))
