"""Judges whether a name, as a dict key or in text, is a secret's, and which values under it count."""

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
_PLAIN_BEFORE = {
    "key": _PLAIN_KEYS,
    "token": _PLAIN_TOKENS,
    "pass": _words("boarding guest day season"),
    "pin": _words("gpio led map postal version area"),
}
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
    *_, before, last = "", *words
    is_plural = last.endswith("s") and not last.endswith("ss")
    before, last = _last_two(before, last[:-1] if is_plural else last)
    if last not in _KINDS or _is_ordinary(before, last, is_plural):
        return None
    return Name(_KINDS[last], _is_sure(before, last), last == "key" and before in ("", "the", "a", "with", "for"))


def _last_two(before: str, last: str) -> tuple[str, str]:
    """Split a last word that is two run together, as in `apikey` and `dbpass`."""
    if last in _KINDS:
        return before, last
    if last.endswith("pass") and last[:-4] in _RUN_TOGETHER_PASS:
        return last[:-4], "pass"
    joined = _RUN_TOGETHER.fullmatch(last)
    return (joined[1], joined[2]) if joined else (before, last)


def _is_ordinary(before: str, last: str, is_plural: bool) -> bool:
    """Whether a name with these last two words never holds a secret, as `cache_key` does not."""
    if last == "signature":
        return before not in _SECRET_SIGNATURES
    if is_plural and (last == "pin" or (last == "token" and before not in _SECRET_TOKENS)):
        return True
    return before in _PLAIN_BEFORE.get(last, ())


def _is_sure(before: str, last: str) -> bool:
    """Whether a name with these last two words always holds a secret."""
    if last == "key":
        return before.endswith(("api", "access", "secret")) or before in _SECRET_KEYS
    if last == "pass":
        return before in _SECRET_PASSES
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
_PASSPHRASE = re.compile(r"(?:[a-z]{3,8} ){11,23}[a-z]{3,8}")
_CHOSEN_PASSWORD = re.compile(r"(?=.*[a-z])(?=.*\d)[^\s.:/-]{8,}")
_FILE_OR_CACHE_KEY = re.compile(r"/.*\.\w+$|:.*:")
_COOKIE = re.compile(r"([^\s;=]+)=\"?([^\s;\",]*)")


def is_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.match(text[:200]) or _POINTER.fullmatch(text[:200]))


def looks_random(text: str, least: int = 16) -> bool:
    """Whether the text has a run of `least` characters in which letters and digits, or cases, keep changing."""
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
    """Yield the secrets in a value that stands under the name."""
    if name.kind == "cookie" and "=" in text.rstrip("="):
        yield from _in_cookies(name, text)
    elif name.sure or not _is_short_or_a_hash(name, text):
        text, kind = _without_scheme(text, name.kind)
        if text and text.lower() not in _NO_VALUE and not is_placeholder(text):
            if (certain := _certainty(name, text)) is not None:
                yield text, Secret(kind, certain)


def _in_cookies(name: Name, header: str) -> Iterator[tuple[str, Secret]]:
    for label, value in _COOKIE.findall(header):
        if label.lower() not in ("path", "domain", "expires", "max-age"):
            yield from [(value, Secret("cookie"))] if "=" in value.rstrip("=") else secrets_under(name, value)


def _is_short_or_a_hash(name: Name, text: str) -> bool:
    return len(text) < 8 or (name.may_be_a_hash and bool(re.fullmatch(r"[\da-f]+", text)))


def _without_scheme(text: str, kind: str) -> tuple[str, str]:
    """Remove a word such as `Bearer` from the front. Return the rest, and its kind."""
    if kind == "password" or not (scheme := _SCHEME.match(text)):
        return text, kind
    return text[scheme.end() :], "bearer token" if (scheme[1] or "").lower() == "bearer" else kind


def _certainty(name: Name, text: str) -> bool | None:
    """Return True for a secret, False for what may be one, and None for an ordinary value."""
    if not name.sure:
        return False if _looks_secret(text, name.kind) else None
    if name.kind == "PIN":
        return False if re.fullmatch(r"\d{3,8}", text) else None
    if name.kind == "password":
        return len(text) >= 6 and " " not in text and not _is_word(text)
    return _is_token(text, name.kind) or None


def _looks_secret(text: str, kind: str) -> bool:
    """Whether the value alone suggests a secret, where its name leaves doubt."""
    if kind == "password" and (_PASSPHRASE.fullmatch(text) or _CHOSEN_PASSWORD.fullmatch(text)):
        return True
    return looks_random(text, 20) and not _FILE_OR_CACHE_KEY.search(text[:300])


def _is_token(text: str, kind: str) -> bool:
    if kind == "cookie":  # most hold a preference
        return bool(looks_random(text, 12) or _UUID.search(text) or re.fullmatch(r"(?=.*\d)\w{10,}", text))
    is_sentence = " " in text and "=" not in text
    return len(text) >= 8 and not is_sentence and not (len(text) < 20 and _is_word(text))


def _is_word(text: str) -> bool:
    return text.replace("_", "").isalpha() and not looks_random(text)
