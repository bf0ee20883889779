"""Credentials that show what they are, by a vendor's prefix or by where they stand in a URL or a command.

An expression is tried only on text that holds one of its `SIGNS`, which the caller finds in one pass.
"""

import re
from collections.abc import Iterator

from forensics.privacy.names import Secret, is_placeholder, looks_random

Hit = tuple[int, int, Secret]  # its start and end in the text
Signs = dict[str, list[int]]  # where each word that a text holds starts, whatever its case

# Only keys have these prefixes, so whatever follows counts.
_OWN_PREFIXES = {
    "Anthropic key": "sk-ant-",
    "API key": "sk-proj- sk-svcacct- sk-admin- sk-or- sk-live- sk-test- sk-lf-",
    "Stripe key": "sk_live_ sk_test_ rk_live_ rk_test_ whsec_",
    "LangSmith key": "lsv2_pt_ lsv2_sk_",
    "Google key": "ya29. GOCSPX-",
    "GitHub token": "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_",
    "GitLab token": "glpat- gldt- glrt- glptt- gloas- glcbt- glsoat- glagent-",
    "Slack token": "xoxa- xoxb- xoxc- xoxd- xoxe- xoxp- xoxr- xoxs- xapp-",
    "private key": "AGE-SECRET-KEY-",
}
# Names in code can have these too, such as hf_hub_download, so a random run must follow.
_SHARED_PREFIXES = (  # noqa: SIM905
    "gsk_ hf_ r8_ npm_ xai- pplx- tvly- nvapi- csk- fw_ jina_ fc- pa- pcsk_ tgp_v1_ ls__ e2b_ phx_ ntn_ secret_ "
    "shpat_ shpca_ shppa_ shpss_ lin_api_ lin_oauth_ hvs. hvb. hvr. sb_secret_ sbp_ dop_v1_ doo_v1_ dor_v1_ dckr_pat_ "
    "pypi- rubygems_ SG. key- xkeysib- sq0atp- sq0csp- PMAK- NRAK- glsa_ glc_ sntrys_ sntryu_ dp.pt. dp.st. dp.sa. "
    "pscale_tkn_ pscale_pw_ pul- figd_ nfp_ rnd_ napi_ tskey- ops_ fo1_ fm2_ HRKU- CFPAT- pat-na1- pat-eu1- ATBB_ "
    "apify_api_ duffel_live_ shippo_live_ p8e- v1.0- access-sandbox- access-production-"
).split()
# The prefix of a vendor that is not listed often has one of these words: acme_sk_..., acme_live_...
_TELLING_WORDS = ("sk", "api", "key", "pat", "token", "secret", "live", "prod")
_TELLING = re.compile(
    rf"(?:[a-z\d]{{1,12}}[_-]){{0,2}}(?:[a-z]{{0,3}}sk|{'|'.join(_TELLING_WORDS)})[_-](?:\w{{1,8}}_)?"
)
_PUBLIC = re.compile(r"(?:^|[_-])(?:pk|pub|public|publishable|cs|id|cache|task|risk|desk|disk|ask|mask)[_-]")
_KINDS = {prefix: kind for kind, prefixes in _OWN_PREFIXES.items() for prefix in prefixes.split()}
_PREFIXES = (*_KINDS, *_SHARED_PREFIXES, "sk-")
_LISTED = re.compile("|".join(map(re.escape, _PREFIXES)))
_FIRST_WORDS = [re.split(r"(?<=[_.-])", prefix)[0] for prefix in _PREFIXES]
_FIRST_WORDS += [word + mark for word in _TELLING_WORDS for mark in "_-"]
_PREFIX_ENDS = frozenset(word[-4:].lower() for word in _FIRST_WORDS)
_LONG_ENOUGH = re.compile(r"[\w.-]{14}", re.ASCII)
_TOKEN = re.compile(r"[\w-]++(?:\.[\w-]{16,}+|(?<=\w\w\.\w\w)\.[\w-]+)*+=*", re.ASCII)
_WORD_BEFORE = re.compile(r"(?:(?<![\w%-])|(?<=%[\dA-F]{2})|(?<=%)(?![\dA-F]{2}))[\w-]*+\Z", re.ASCII)

_ALONE = r"(?<![\w+/-].{%d})"  # the literal before it, of this length, starts a word
_ARGUMENT = r"""(?:\\*"([^"\n\\]{1,200})|\\*'([^'\n\\]{1,200})|([^\s"'\\-][^\s"'\\]{0,200}))"""
_PASSWORD_FLAGS = {  # where a short flag takes a password; in most programs -p is a port
    "p": r"mysql\w*|mariadb\S*|sshpass|mongo\w*|(?:docker|podman|az|oc|helm registry|cf) login|cqlsh|cypher-shell|7z",
    "P": r"sqlcmd|bcp|mosquitto_\w+|ipmitool|zip|unzip",
    "a": r"redis-cli|valkey-cli",
    "w": r"ldap\w+",
}
# The kind, texts of which one must be there, and the expression. Its last group that matches is the secret.
_FORMS = (
    (
        "private key",
        ("private key",),
        r"(?s)-----BEGIN [A-Z\d ]*PRIVATE KEY[A-Z ]*-----(?:[^-\0]|-(?!----)){8,}+(?:-----END[A-Z\d ]*-----)?",
    ),
    ("JWT", ("eyj",), rf"eyJ(?:{_ALONE % 3}|(?<=[/-]eyJ)|(?<=%..eyJ))[\w-]{{8,}}+\.[\w-]{{2,}}+\.[\w.-]{{3,}}[\w-]"),
    ("Google key", ("aiza",), rf"AIza(?:{_ALONE % 4}|(?<=%..AIza))[\w-]{{35}}(?![\w+/-])"),
    ("AWS key", ("akia", "asia"), rf"A[KS]IA{_ALONE % 4}[A-Z\d]{{16}}(?![\w+/])"),
    (
        "API key",
        ("atatt", "atctt", "akcp", "absk"),
        rf"A(?:TATT|TCTT|KCp[A-Za-z\d]|BSK[A-Za-z\d]){_ALONE % 5}[\w+/=-]{{60,}}",
    ),
    ("API key", ("q~",), r"(?<![\w~.])[\w~.]{3}\dQ~[\w~.-]{31,34}"),  # Microsoft Entra
    ("API key", ("dapi",), rf"dapi{_ALONE % 4}[\da-f]{{32}}\b"),
    ("bot token", (":aa",), r":(?<=\d{8}:)(AA[\w-]{30,})"),  # Telegram
    ("Slack webhook", ("hooks.slack",), r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/-]{20,})"),
    ("webhook", ("/webhook",), r"/webhook(?:s(?<=api/webhooks)/\d{15,}|b2)/([\w@/-]{30,})"),  # Discord, Teams
    # A password may hold a bare @ or /. Digits and then a slash are a port.
    (
        "password in a URL",
        ("://", ":\\/", ":/\\/"),
        r":\\?/\\?/[^\s:/@\"']{0,200}+:([^\s/\"']{1,200}|(?!\d*/|port/)[^\s\"'@<>]{1,200})@[\w\[/]",
    ),
    ("token in a URL", ("://",), r"://(?=[\w.~%-]*\d)([\w.~%-]{20,300})(?::(?:x-oauth-basic)?)?@\w"),
    ("password in a URL", ("@tcp(",), r":([^\s:\"']{1,200})@tcp\("),
    ("password in a URL", ("jdbc:oracle",), r"jdbc:oracle:\w+:\w+/([^\s@]{1,200})@"),
    ("credential", ("digest ",), r"response=\\*\"?([\da-f]{32,})"),
    ("bearer token", ("earer ",), r"earer(?<=\b[Bb]earer) +((?=[\w.~+/-]*(?:\d|[_-]\w+[_-]))[\w.~+/-]{11,}[\w=]=*)"),
    ("password", ("identified",), rf"IDENTIFIED (?:WITH \w+ )?BY {_ARGUMENT}"),
    (
        "password",
        ("auth=(", "basicauth("),
        r"""\((?:(?<=auth=\()|(?<=BasicAuth\())(\\*["'])[^\s"']{1,99}\1, ?\1([^"'\\]{1,200})""",
    ),
)
_USER_FLAG = re.compile(r""" -(?:u ?|-(?:proxy-)?user[ =]|-auth[ =])\\*["']?([^\s:"']*):([^\s"'\\]{0,200})""")
_SHORT_FLAG = re.compile(rf" -([{''.join(_PASSWORD_FLAGS)}]) ?{_ARGUMENT}")
_FORM_SIGNS = frozenset(sign for _, signs, _ in _FORMS for sign in signs)
_FLAG = " -"
SIGNS = frozenset({*_PREFIX_ENDS, *_FORM_SIGNS, _FLAG})


def by_shape(text: str, signs: Signs) -> Iterator[Hit]:
    for end in sorted(at + len(sign) for sign in _PREFIX_ENDS.intersection(signs) for at in signs[sign]):
        if _LONG_ENOUGH.match(text, end) and (word := _WORD_BEFORE.search(text, max(end - 31, 0), end - 1)):
            yield from _token_at(text, word.start())
    if not _FORM_SIGNS.isdisjoint(signs):
        yield from _in_forms(text, signs)
    if _FLAG in signs:
        yield from (hit for hit in _in_commands(text) if not is_placeholder(text[hit[0] : hit[1]]))


def _in_forms(text: str, signs: Signs) -> Iterator[Hit]:
    for kind, wanted, expression in _FORMS:
        for hit in () if signs.keys().isdisjoint(wanted) else re.finditer(expression, text):
            start, end = hit.span(hit.lastindex or 0)
            if not is_placeholder(text[start:end]):
                yield start, end, Secret(kind)


def _token_at(text: str, start: int) -> Iterator[Hit]:
    prefix = _LISTED.match(text, start) or _TELLING.match(text, start)
    rest = prefix and _TOKEN.match(text, prefix.end())
    if prefix and rest and not is_placeholder(prefix[0] + rest[0]) and not is_placeholder(rest[0]):
        if secret := _judge_token(prefix[0], rest[0]):
            yield start, rest.end(), secret


def _judge_token(prefix: str, rest: str) -> Secret | None:
    if prefix in _KINDS:
        return Secret(_KINDS[prefix]) if len(rest) >= 10 else None
    if prefix not in _PREFIXES:
        is_key = looks_random(rest.partition("_")[0], 24) and not _PUBLIC.search(prefix)
        return Secret("API key", certain=False) if is_key else None
    is_random = re.search(r"[A-Z\d]", rest) if prefix == "sk-" else looks_random(re.sub(r"[_.-]", "", rest[:300]), 20)
    return Secret("API key") if len(rest) >= 20 and is_random else None


def _in_commands(text: str) -> Iterator[Hit]:
    def runs(programs: str, at: int) -> bool:
        """Whether the command that the flag belongs to is one of these."""
        command = re.split(r"(?<!\\)\n\n?|[;|&\0]", text[max(at - 300, 0) : at])[-1]
        return bool(re.search(rf"(?<![\w:=-])(?:{programs})(?: |$)", command))

    for hit in _USER_FLAG.finditer(text):
        if runs(r"curl|wget|https?", hit.start()):  # docker's -u takes user:group
            yield *hit.span(2 if hit[2] else 1), Secret("password")  # with no password, the user is the key
    for hit in _SHORT_FLAG.finditer(text):
        attached = hit[0][3] != " "
        # `mysql -p orders` asks for the password, and names a database.
        if runs(_PASSWORD_FLAGS[hit[1]], hit.start()) and not runs("(?:docker|podman) run", hit.start()):
            if attached or not runs(r"mysql\w*|mariadb\S*", hit.start()):
                yield *hit.span(hit.lastindex or 0), Secret("password")
