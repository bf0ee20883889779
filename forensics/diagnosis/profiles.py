"""Some of a scan's threads."""

from collections.abc import Iterable, Iterator, Mapping

from forensics.diagnosis.profile import Profile


class Profiles:
    """Used as a list of profiles, but it holds only their ids.

    A large scan keeps its profiles encoded, and decodes one each time that it is read. So compare threads by id,
    and do not collect all of them in a list.
    """

    def __init__(self, by_id: Mapping[str, Profile], thread_ids: Iterable[str] = ()) -> None:
        self._by_id = by_id
        self.thread_ids = list(thread_ids)

    def only(self, thread_ids: Iterable[str] = ()) -> "Profiles":
        return Profiles(self._by_id, thread_ids)

    def __iter__(self) -> Iterator[Profile]:
        return map(self._by_id.__getitem__, self.thread_ids)

    def __getitem__(self, position: int) -> Profile:
        return self._by_id[self.thread_ids[position]]

    def __len__(self) -> int:
        return len(self.thread_ids)
