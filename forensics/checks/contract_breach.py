"""A key of the wrong type, or over its budget."""

from collections.abc import Container, Iterator

from msgspec.structs import replace

from forensics.analysis.tokens import is_exact
from forensics.config.contract import KeyRule
from forensics.core.model import graph_path
from forensics.core.wording import size
from forensics.diagnosis.check import Check
from forensics.diagnosis.finding import Occurrence, Severity
from forensics.diagnosis.population import Peers, Population
from forensics.diagnosis.profile import Profile
from forensics.runner.facts import Schema

NAME = "contract"


def judge(population: Population, observed: list[Occurrence]) -> Iterator[Occurrence]:
    for peers in population.groups:
        stated = population.contract.keys if population.contract and peers.is_bound_by(population.contract) else {}
        if stated:
            for profile in peers.threads:
                for key, rule in stated.items():
                    yield from _wrong_types(profile, key, rule, by_contract=True)
                    yield from _over_budget(profile, key, rule)
        if peers.graph:
            yield from _against_annotations(peers, peers.graph.root, stated)


def _against_annotations(peers: Peers, schema: Schema, stated: Container[str]) -> Iterator[Occurrence]:
    # A reducer may take one type and keep another, so only plain keys are held to their annotation.
    rules = {
        name: KeyRule(type=key.json_types)
        for name, key in schema.keys.items()
        if key.json_types and key.channel == "plain" and not key.builtin and name not in stated
    }
    for profile in peers.threads:
        for name, rule in rules.items():
            for found in _wrong_types(profile, name, rule, by_contract=False):
                # Pydantic converts "3" to 3, or else refuses it, and that is `invalid-value`.
                yield replace(found, severity="note") if schema.validation else found


def _last_writer(profile: Profile, key: str) -> str | None:
    use = profile.keys.get(key)
    return use.writers[-1] if use and use.writers else None


def _wrong_types(profile: Profile, key: str, rule: KeyRule, *, by_contract: bool) -> Iterator[Occurrence]:
    kinds = profile.keys[key].kinds if key in profile.keys else {}
    for kind, place in kinds.items():
        if rule.allows(kind):
            continue
        severity: Severity = "warning" if _is_text_for_number({kind, *rule.type}) else "note"
        source = "the contract" if by_contract else "the state schema"
        wanted = " or ".join(name for name in rule.type if name != "null")
        yield Occurrence(
            check=NAME,
            severity="error" if by_contract else severity,
            key=key,
            cause="type",
            thread_id=profile.thread_id,
            place=place,
            writer=_last_writer(profile, key),
            summary=f"`{key}` held a value of type {kind}, and {source} says {wanted}.",
            fix=f"Convert `{key}` where it is set, or correct {source}.",
        )


def _over_budget(profile: Profile, key: str, rule: KeyRule) -> Iterator[Occurrence]:
    peak = profile.peaks.get(key)
    if peak is None:
        return
    over = []
    if rule.max_tokens is not None and (peak.tokens or 0) > rule.max_tokens:
        about = "" if is_exact() else "an estimated "
        over.append(f"{about}{peak.tokens:,} tokens, over its budget of {rule.max_tokens:,}")
    if rule.max_bytes is not None and peak.bytes > rule.max_bytes:
        over.append(f"{size(peak.bytes)}, over its budget of {rule.max_bytes:,} bytes")
    if over:
        inside = f", in the subgraph `{graph_path(peak.place.namespace)}`" if peak.place.namespace else ""
        yield Occurrence(
            check=NAME,
            severity="error",
            key=key,
            cause="budget",
            measures=True,
            thread_id=profile.thread_id,
            place=peak.place,
            writer=_last_writer(profile, key),
            from_turn=1,
            summary=f"`{key}` reached {' and '.join(over)}{inside}.",
            fix=f"Cap or trim `{key}`, or raise its budget.",
        )


def _is_text_for_number(kinds: set[str]) -> bool:
    """The one mismatch with an annotation that is nearly always a fault: "3" where 3 is meant, or the reverse."""
    return "string" in kinds and not kinds.isdisjoint({"integer", "number", "boolean"})


CHECK = Check(
    name=NAME,
    priority=150,
    version=1,
    aside=lambda fault: True,
    detects="A key held a value of another type than the contract or the state schema gives it, or passed its budget "
    "of tokens or bytes. A required key that is absent is reported as `missing-key`.",
    hurts="LangGraph does not check a TypedDict, so a wrong type travels until something trips on it.",
    fix="Convert or cap the value where it is set.",
    example='[keys.search_results]\ntype = "list"\nmax_tokens = 4000',
    judge=judge,
)
