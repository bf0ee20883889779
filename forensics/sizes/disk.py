"""Bytes by field and nothing else, which a Postgres server can add up without sending any value."""

from dataclasses import dataclass

from forensics.sizes.fields import Part, largest
from forensics.sizes.review import BOOKKEEPING, Review


@dataclass(frozen=True, slots=True)
class DiskUsage:
    label: str
    bytes: int
    bookkeeping_bytes: int
    bookkeeping_share: float
    fields: tuple[Part, ...]  # the largest first
    skipped: dict[str, str]
    notices: tuple[str, ...]

    @classmethod
    def from_server(cls, label: str, usage: dict[str, int]) -> "DiskUsage":
        """Build it from a server's bytes by field, where the empty name is the bookkeeping."""
        total, rest = sum(usage.values()), usage.get("", 0)
        fields = largest({name: size for name, size in usage.items() if name}, total, len(usage))
        return cls(label, total, rest, rest / total if total else 0.0, fields, {}, ())

    @classmethod
    def from_review(cls, review: Review) -> "DiskUsage":
        fields = tuple(Part(field.name, field.bytes, field.share) for field in review.fields)
        rest = review.bookkeeping_bytes, review.bookkeeping_share
        return cls(review.label, review.bytes, *rest, fields, review.skipped, review.notices)

    @property
    def rows(self) -> tuple[Part, ...]:
        return (*self.fields, Part(BOOKKEEPING, self.bookkeeping_bytes, self.bookkeeping_share))
