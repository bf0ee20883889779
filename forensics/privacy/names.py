"""The names that secrets are kept under, and the values that count under each. Dict keys and text both ask here."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

MASK_START = "[masked"


class Secret(NamedTuple):
    kind: str
    certain: bool = True  # False when it may be an ordinary value: masked, but only worth a note
    lead: int = 0  # how many of its first characters are only its surroundings, as `pwd=` is in `pwd=cat`


class Name(NamedTuple):
    kind: str
    sure: bool  # False when ordinary values go by such names too, so that only a random value counts
    may_be_a_hash: bool = False  # a hexadecimal value is ordinary


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A name's last word decides. It may be run together with the one before, as in PGPASSWORD and apikey.
_ENDINGS = {
    "password": ("password", "passwd", "passphrase", "passcode", "pwd", "pass", "mnemonic"),
    "API key": ("key",),
    "token": ("token", "jwt", "bearer", "pat"),
    "credential": ("secret", "credential", "cred", "authorization", "auth", "signature", "sig", "sessid", "sessionid"),
    "cookie": ("cookie",),
    "PIN": ("pin", "otp", "cvv", "cvc"),
}
_KINDS = {word: kind for kind, words in _ENDINGS.items() for word in words}
_RUN_TOGETHER = re.compile(r"(.*?)(passw(?:or)?d|passphrase|pwd|key|token|secret|sessid|sessionid)")
_RUN_TOGETHER_PASS = _words("db user admin root ssh smtp ftp store key require master pg mysql")
# Words after the last that leave the meaning as it is: secret_key_base, password_confirmation, API_KEY_PROD.
_TRAILING = _words(
    "base value val b64 base64 hex header string str text plain plaintext raw pem json prod production dev staging "
    "test live old new current previous primary secondary backup confirm confirmation again hash v ro rw"
)
# Text is searched for the stems. One of them starts the end of every secret's name, in lower case.
STEMS = tuple(word for word in _KINDS if not word.startswith(tuple(other for other in _KINDS if other != word)))
_ANY_STEM = re.compile("|".join(STEMS))
END_OF_NAME = rf"(?:{'|'.join(_KINDS)})s?(?:[_.-]?(?:{'|'.join(sorted(_TRAILING))}|\d++)){{0,3}}(?![a-z\d])"
_FLAGS = _words("has is need needs require requires use uses forgot show hide enable with without no")
_SECRET_KEYS = _words(
    "api access secret private priv signing encryption encrypt decryption license licence subscription account service "
    "master admin app application auth client consumer developer gateway partner vendor webhook function functions "
    "shared role hmac aes fernet jwt ssh deploy psk anthropic openai stripe groq tavily cohere mistral gemini google "
    "azure aws pinecone serper serpapi exa openrouter together fireworks deepseek perplexity langsmith langchain "
    "sendgrid mailgun twilio supabase huggingface elevenlabs firecrawl voyage brave datadog"
)
_PLAIN_KEYS = _words(
    "cache idempotency idempotent dedup dedupe deduplication public pub publishable site anon partition sort primary "
    "foreign row range hash shard routing group lookup unique natural composite surrogate object s3 blob file storage "
    "bucket doc document chunk item record entity index redis lock map dict state store memory message thread task job "
    "run trace request correlation content issue project order product customer page next start last evaluated "
    "continuation cursor search query result output input event template translation image asset commit version node "
    "session host mon tur hot hoc"
)
_PLAIN_TOKENS = _words(
    "page paging pagination next prev previous cursor continuation continue sync delta resume idempotency dedup dedupe "
    "request trace correlation cancel cancellation change lock version search scroll start stop end last first eos bos "
    "pad unk mask sep cls per max min public publishable"
)
ORDINARY_WORDS = _PLAIN_KEYS | _PLAIN_TOKENS
_SECRET_TOKENS = _words("access refresh auth api oauth bearer")  # `tokens` alone is a count, or a list of words
_SECRET_PASSES = _RUN_TOGETHER_PASS | _words(
    "database postgres redis mongo rabbitmq mail email imap sftp ldap proxy auth login api app account sql vpn wifi"
)
_SECRET_SIGNATURES = _words("amz goog oauth access")  # models sign their reasoning too, which is no secret


def words_of(name: str) -> list[str]:
    """Split a name in any style, such as `dbPass` or `X-API-Key`, into lower-case words."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"s3|[a-z]+(?:64)?", spaced.lower())


@lru_cache(maxsize=8192)
def judge_name(name: str) -> Name | None:
    if not _ANY_STEM.search(name[-80:].lower()):  # as for nearly every key of a large dict
        return None
    words = words_of(name[-80:])
    while len(words) > 1 and words[-1] in _TRAILING:
        words.pop()
    if not words or (len(words) > 1 and words[0] in _FLAGS):
        return None
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    is_plural = last.endswith("s") and not last.endswith("ss")
    last = last.removesuffix("s") if is_plural else last
    if last not in _KINDS:
        if last.endswith("pass") and last[:-4] in _RUN_TOGETHER_PASS:
            before, last = last[:-4], "pass"
        elif joined := _RUN_TOGETHER.fullmatch(last):
            before, last = joined.groups()
        else:
            return None
    sure = _is_sure(before, last, is_plural)
    return (
        None if sure is None else Name(_KINDS[last], sure, last == "key" and before in ("", "the", "a", "with", "for"))
    )


def _is_sure(before: str, last: str, is_plural: bool) -> bool | None:
    """Whether the last two words of a name always mean a secret, or sometimes. None if they never do."""
    if last == "key":
        return None if before in _PLAIN_KEYS else before.endswith(("api", "access", "secret")) or before in _SECRET_KEYS
    if last == "token":
        return None if before in _PLAIN_TOKENS or (is_plural and before not in _SECRET_TOKENS) else True
    if last == "pass":
        return None if before in ("boarding", "guest", "day", "season") else before in _SECRET_PASSES
    if last == "signature":
        return before in _SECRET_SIGNATURES or None
    if last == "pin":
        return None if is_plural or before in ("gpio", "led", "map", "postal", "version", "area") else True
    return last not in ("pat", "sessionid", "mnemonic")


def is_secret_name(name: str) -> bool:
    return judge_name(name) is not None


_PLACEHOLDER = re.compile(
    r"(?i).*redacted|.{0,12}(?:\*{3,}|•{3,}|x{4,}|\.\.\.|…).{0,4}$|your[_ -]|[\[<{]|\$[{(]|\$(?:[a-z_]+|\d)$"
    r"|%(?:\(|s$|\w+%$)|(?:env|vault|arn|secrets?|ref|op):|(?-i:\$[A-Z][A-Z\d_]*$)"
)
# The name of an environment variable, a file or an endpoint says where the secret is, and is not one.
_POINTER = re.compile(r"[A-Z][A-Z\d]*(?:_[A-Z]+)+|[~.]?(?:/[a-zA-Z_.][a-z\d_.-]*)+|https?://[^?@]*")
_NO_VALUE = _words(
    "none null nil true false yes no string str required optional missing invalid empty hidden unset "
    "flag option argument parameter switch instead is to and or with"  # "Use the --password flag"
)
_SCHEME = re.compile(r"(?i)(?:(bearer|basic|token) +|[a-z-]{3,20} +(?=[^\s=@]{16,}+=*$))")
_UUID = re.compile(r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_COOKIE = re.compile(r"([^\s;=]+)=\"?([^\s;\",]*)")


def is_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.match(text[:200]) or _POINTER.fullmatch(text[:200]))


def looks_random(text: str, least: int = 16) -> bool:
    """Whether it has so long a run that no person would write: letters among digits, or cases that keep changing."""
    if " " in text:
        return False
    # Base64 for URLs has a dash here and there. Dashes among letters of one case join words or the parts of an id.
    has_both_cases = text[:300] not in (text[:300].lower(), text[:300].upper())
    joins = "_-" if has_both_cases and text.count("-") + text.count("_") <= len(text) // 7 else ""
    for run in re.findall(rf"[A-Za-z\d+/{joins}]{{{least},}}", text[:300]):
        with_digits = len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d", run))
        if with_digits >= 3 or with_digits + len(re.findall(r"[a-z][A-Z]", run)) >= max(len(run) // 6, 4):
            return True
    return False


def secrets_under(name: Name, text: str) -> Iterator[tuple[str, Secret]]:
    """The secrets in a value that stands under the name."""
    if name.kind == "cookie" and "=" in text.rstrip("="):
        for label, value in _COOKIE.findall(text):
            if label.lower() not in ("path", "domain", "expires", "max-age"):
                yield from secrets_under(name, value) if "=" not in value.rstrip("=") else [(value, Secret("cookie"))]
        return
    if not name.sure and (len(text) < 8 or (name.may_be_a_hash and re.fullmatch(r"[\da-f]+", text))):
        return
    kind = name.kind
    if kind != "password" and (scheme := _SCHEME.match(text)):
        text, kind = text[scheme.end() :], "bearer token" if (scheme[1] or "").lower() == "bearer" else kind
    if text and text.lower() not in _NO_VALUE and not is_placeholder(text):
        certain = _certainty(name, text)
        if certain is not None:
            yield text, Secret(kind, certain)


def _certainty(name: Name, text: str) -> bool | None:
    """True for a secret, False for what may be one, and None for an ordinary value."""
    is_word = text.replace("_", "").isalpha() and (len(text) < 20 or name.kind == "password") and not looks_random(text)
    if not name.sure:
        is_phrase = name.kind == "password" and re.fullmatch(r"(?:[a-z]{3,8} ){11,23}[a-z]{3,8}", text)
        is_chosen = name.kind == "password" and re.fullmatch(r"(?=.*[a-z])(?=.*\d)[^\s.:/-]{8,}", text)
        is_random = looks_random(text, 20) and not re.search(r"/.*\.\w+$|:.*:", text[:300])  # not a file's or cache's
        return False if is_random or is_phrase or is_chosen else None
    if name.kind == "PIN":
        return False if re.fullmatch(r"\d{3,8}", text) else None
    if name.kind == "password":
        return len(text) >= 6 and " " not in text and not is_word
    is_sentence = " " in text and "=" not in text
    if name.kind == "cookie":  # most hold a preference
        return True if looks_random(text, 12) or _UUID.search(text) or re.fullmatch(r"(?=.*\d)\w{10,}", text) else None
    return None if len(text) < 8 or is_word or is_sentence else True
