"""Finds credentials inside text: by their shape, or as the value that follows a secret's name."""

import re
import string
from collections.abc import Iterator
from itertools import chain

from ahocorasick_rs import BytesAhoCorasick, Implementation

from forensics.privacy.in_query import in_queries
from forensics.privacy.names import END_OF_NAME, STEMS, Name, Secret, judge_name, looks_random, secrets_under
from forensics.privacy.shapes import SIGNS, Hit, Signs, by_shape

SHORTEST_IN_TEXT = 6
APART = "\n\0\n"  # joins texts that are searched together; no form of secret reaches across it
_BLOCK = 8192  # characters; longer than a private key
_BASE64 = f"{string.ascii_letters}{string.digits}+/".encode()
_ESCAPED_SPACE = re.compile(r"\\(?<!\\\\)\\*+(?:[nrt]|u00a0|xa0)")

_WORDS = sorted({*SIGNS, *STEMS})
_find_words = BytesAhoCorasick(map(str.encode, _WORDS), implementation=Implementation.DFA).find_matches_as_indexes

_QUOTE = r"""\\{0,7}["'`]"""  # also inside JSON that is itself inside a string
_CLOSE = rf"(?:{_QUOTE}|&quot;)?\]?\**"
# The rest of a name, and what stands between it and its value. The last group that matches names the form.
_LINK = re.compile(
    rf"(?P<rest>{END_OF_NAME})"
    rf"(?:{_CLOSE}[ \t]*+(?::[ \t]*(?:str|string|secretstr) ?=|:=|=>|=(?!=)|%3[ad])(?P<assigned>)"
    rf"|{_CLOSE}[ \t]*+:(?:\*\*(?= ))?(?P<labelled>)"
    rf"|(?:{_QUOTE})?[,\s]{{1,40}}+(?:{_QUOTE})?value(?:{_QUOTE})? ?[:=](?P<paired>)"
    r"|(?: [^<>\n]{0,200}+)?>\s{0,40}(?:<!\[cdata\[)?(?=[^<]{1,4000}+</)(?P<element>)"
    r"| (?:is|was|to):? (?P<spoken>)"
    rf"|(?:{_QUOTE},|[ \t]++\|?)(?=[ \t]*+(?:{_QUOTE}|\S{{8}}|(?<=password )))(?P<beside>))"
    r"[ \t]*+(?:(?<=:)[\r\n]{1,6}[ \t]*+(?=[\w+/=-]{20})(?P<below>))?"
)
_NAME_BACKWARDS = re.compile(r"([a-z\d_.-]*+)(?: ([a-z]++))?")
_IN_A_QUERY = ("?", "&", "&amp;", "%3f", "%26")
_QUOTED = re.compile(rf"(?:\[\s*|SecretStr\(|[rbu])?({_QUOTE}|&quot;)(.{{0,4000}}?)(?<!\\)\1")
_BARE_TOKEN = re.compile(rf"(?:{_QUOTE})?((?:(?!%26)[^\s\"'`\\<\0,;&(){{}}\[\]>|])*+)")
_BARE_PASSWORD = re.compile(rf"(?:{_QUOTE})?((?:(?![,;&][\w.-]{{1,40}}[=:])[^\s\"'`\\<\0])*+)")  # it may hold any sign
_WITH_SCHEME = re.compile(r"((?:[A-Za-z-]{3,20} +)?[^\s\"'`\\<\0,;&(\[]*)")
_TO_LINE_END = re.compile(r"([^\n\r\"'`\\\0]*)")
_PLAIN_WORD = re.compile(r"[a-z]++[.,;?]?\s")
_IN_ELEMENT = re.compile(r"[^<]*?(?=\s*(?:\]\]>)?\s*<)")
# Source code says `token = settings.token` and `password = read(path)`.
_CODE = re.compile(r"(?:(?:[A-Za-z_]+\d{0,2}\.)+[A-Za-z_]+|[a-z]*_[a-z_]+)(?![^\s,;)])|[A-Za-z_.]+(?:64[a-z]*)?[(\[]")
_COUNT_OR_CLASS = re.compile(r"[\d.]{1,9}[a-z]{0,2}|(?:[A-Z][a-z]{2,}|[A-Z]\d+){3,}")  # as in `token: 120000`
_FLAG_OR_NETRC = re.compile(r"(?:--[\w-]{0,30}pass\w*|login\s+\S+\s+password|requirepass)[ \t]+(?![-\"'\\])")


def is_distinctive(text: str) -> bool:
    """Whether it can be masked wherever it occurs. A short secret or a plain word is also ordinary text."""
    is_word = text.isalpha() and len(text) < 16 and text[1:] in (text[1:].lower(), text[1:].upper())
    return len(text) >= SHORTEST_IN_TEXT and not is_word


def readable_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the parts of a text that are not deep inside a run of base64, where no secret could be recognised."""
    start = 0
    run_start = None
    for at in range(0, len(text) + _BLOCK, _BLOCK) if len(text) > 3 * _BLOCK else ():
        block = text[at : at + _BLOCK].encode("ascii", "replace")
        signs = block.translate(None, _BASE64)
        if len(block) == _BLOCK and not (signs.strip(b"-_") and signs.strip(b"\r\n")):  # for URLs, or in lines
            run_start = at if run_start is None else run_start
            continue
        if run_start is not None and at - run_start > 2 * _BLOCK:
            yield start, run_start + _BLOCK
            start = at - _BLOCK // 8
        run_start = None
    yield start, len(text)


def secrets_in_text(stored: str) -> dict[str, Secret]:
    # Errors are stored as their repr and tool results as JSON, where the n of an escaped line break touches the key.
    text = _ESCAPED_SPACE.sub(_blank, stored) if "\\" in stored else stored
    # One byte a character, so that lower-casing cannot shift a position.
    lower = text.replace("\xa0", " ").encode("ascii", "replace").lower()
    signs: Signs = {}
    for word, start, _ in _find_words(lower, overlapping=True):
        signs.setdefault(_WORDS[word], []).append(start)
    found: dict[str, Secret] = {}
    signed = chain(by_shape(text, signs), _by_name(text, lower.decode(), signs)) if signs else ()
    for start, end, secret in chain(signed, in_queries(text) if "=" in text else ()):
        if start < end and not is_distinctive(stored[start:end]):
            if judge_name(stored[start:end]):  # `user:password@host`, as manuals write it
                secret = secret._replace(certain=False)
            before = stored[max(start - SHORTEST_IN_TEXT - len(APART), 0) : start].rpartition(APART)[2]
            lead = min(len(before), SHORTEST_IN_TEXT)
            start, secret = start - lead, secret._replace(lead=lead)
        if start < end:
            found.setdefault(stored[start:end], secret)
    return found


def _blank(escape: re.Match[str]) -> str:
    return ("\n" if escape[0][-1] in "nr" else " ") * len(escape[0])


def _by_name(text: str, lower: str, signs: Signs) -> Iterator[Hit]:
    for stem in filter(signs.__contains__, STEMS):
        read_to = -1
        for at in signs[stem]:
            if at <= read_to or not (link := _LINK.match(lower, at)) or _is_prose(text, lower, link):
                continue
            if name := _name_at(text, lower, link):
                start, value, is_quoted = _value_after(text, link, name)
                form = _form_of(lower, link, is_quoted)
                for secret, how in secrets_under(name, value):
                    if judged := _in_form(form, secret, how, text, link):
                        yield start + value.rfind(secret), start + value.rfind(secret) + len(secret), judged
                read_to = start + len(value) - 200  # a long value is read once


def _form_of(lower: str, link: re.Match[str], is_quoted: bool) -> str:
    """Return how the value is tied to its name: `quoted`, or the name of a group in _LINK."""
    is_delimited = _is_argument(lower, link, is_quoted) if link.lastgroup == "beside" else is_quoted
    return "quoted" if is_delimited else str(link.lastgroup)


def _is_prose(text: str, lower: str, link: re.Match[str]) -> bool:
    """Whether only a space and a plain word follow the name, as in "the password before"."""
    is_beside = link.lastgroup == "beside" and _PLAIN_WORD.match(text, link.end())
    return bool(is_beside) and not _is_argument(lower, link, False)


def _name_at(text: str, lower: str, link: re.Match[str]) -> Name | None:
    """Read the whole name around the matched stem, and judge it as a dict key is judged."""
    at = link.start()
    before = _NAME_BACKWARDS.match(lower[max(at - 60, 0) : at][::-1])
    assert before
    start = at - len(before[1])
    if lower[start - 1 : start] == "%":  # as in %26token
        start = min(start + 2, at)
    name = text[start : link.end("rest")]
    if name.lower() in ("key", "signature") and lower.endswith(_IN_A_QUERY, 0, start):
        return Name("credential", True) if looks_random(text[link.end() : link.end() + 60].split(" ")[0]) else None
    if name.isalpha() and before[2] and link.lastgroup != "assigned":  # "API key: ...", "page token: ..."
        return judge_name(f"the {before[2][::-1]} {name}")
    return judge_name(name)


def _value_after(text: str, link: re.Match[str], name: Name) -> tuple[int, str, bool]:
    """Return where the value starts, its text, and whether quotes or tags show where it ends."""
    at = link.end()
    if link.lastgroup == "element" and (inside := _IN_ELEMENT.match(text, at)):
        return at, inside[0], True
    if quoted := _QUOTED.match(text, at):
        return quoted.start(2), quoted[2], True
    is_header = link.lastgroup in ("labelled", "assigned")
    if _CODE.match(text, at, at + 80):
        return at, "", False
    if is_header and name.kind == "cookie":
        expression = _TO_LINE_END
    elif is_header and link["rest"].endswith(("auth", "authorization")):
        expression = _WITH_SCHEME
    else:
        expression = _BARE_PASSWORD if name.kind == "password" else _BARE_TOKEN
    bare = expression.match(text, at)
    assert bare
    return bare.start(1), bare[1].rstrip(".,;:)]}>&"), False


def _is_argument(lower: str, link: re.Match[str], is_quoted: bool) -> bool:
    """Whether a password follows its name after a space, as in a command, a .netrc file or SQL."""
    start = max(link.start() - 120, 0)
    if is_quoted:
        return link[0].rstrip() == "password" and bool(re.search(r"\b(?:user|role) ", lower[start : link.start()]))
    return any(hit.end() == link.end() for hit in _FLAG_OR_NETRC.finditer(lower, start, link.end() + 1))


def _in_form(form: str, value: str, secret: Secret, text: str, link: re.Match[str]) -> Secret | None:
    """Judge a value by its form. The looser its tie to the name, the more it must look like a secret by itself."""
    is_password = secret.kind in ("password", "PIN")
    if not is_password and _COUNT_OR_CLASS.fullmatch(value):
        return None
    if form == "quoted":
        counts = secret.certain or not (is_password and "password" in value.lower())
    elif form in ("beside", "below"):
        counts = secret.certain and looks_random(value, 11)
    elif form == "spoken":
        counts, secret = _counts_when_spoken(value, is_password), secret._replace(certain=False)
    else:
        counts = _counts_when_bare(value, text, link)
    return secret if counts else None


def _counts_when_spoken(value: str, is_password: bool) -> bool:
    """Judge the value in "the password is ..."."""
    shortest = 4 if is_password and value.isdigit() else 7
    return (len(value) >= shortest and bool(re.search(r"[\d_!@#$%*]", value))) or looks_random(value)


def _counts_when_bare(value: str, text: str, link: re.Match[str]) -> bool:
    """Judge a value without quotes. A plain word counts in `password=cat`, and not in `Password: required`."""
    if not value.replace("-", "").isalpha() or looks_random(value):
        return len(value) >= 3
    is_tight = text[link.end() - 1] == "=" and not text[link.end("rest")].isspace()
    return is_tight and not judge_name(value) and value.lower() != "pw"
