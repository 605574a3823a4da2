"""Verify a whole store, in flat memory."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from os import urandom

from attrs import define, field

from goalstate.audit.chain import Fault, StreamCheck
from goalstate.errors import DamagedLogError
from goalstate.log.base import Log
from goalstate.log.commits import Link, is_thread
from goalstate.projections.links import Progress, by_stream
from goalstate.values import encodable

MAX_FAULTS = 1_000
_LINKS = "SELECT subject, stamp, stream, ref FROM goalstate_links"
_BUCKETS = 4096

CHAIN_ONLY = (
    "The chain is intact, which rules out damage and careless edits. Someone who can write to the "
    "database could still rewrite it whole or cut off its end; only a checkpoint shows that."
)


@define
class Verification:
    problems: list[Fault] = field(factory=list)
    commits: int = 0
    threads: int = 0
    erased_threads: int = 0
    established: str = CHAIN_ONLY  # what a pass shows, and what it does not

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def add(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.established = "Nothing: the store is not what was written."
            if len(self.problems) == MAX_FAULTS:
                break
            self.problems.append(fault)


class _LinkSums:
    """Keyed sums of index rows, by bucket: they compare two sets without holding either."""

    def __init__(self) -> None:
        self._key = urandom(16)
        self.sums = [0] * _BUCKETS

    def add(self, links: Iterable[Link], sign: int) -> None:
        for link in links:
            digest = blake2b(ascii(link).encode(), digest_size=16, key=self._key).digest()
            self.sums[hash(link[2]) % _BUCKETS] += sign * int.from_bytes(digest)


def verify(log: Log, progress: Progress | None = None) -> Verification:
    report = Verification()
    with log.snapshot():
        try:
            _verify(log, report, progress)
        except DamagedLogError as error:
            report.add([Fault("storage_damaged", str(error))])
    return report


def _verify(log: Log, report: Verification, progress: Progress | None) -> None:
    sums = _LinkSums()
    for check in map(StreamCheck, by_stream(log.scan_commits(), progress)):
        report.commits += check.commits
        report.threads += is_thread(check.stream)
        report.erased_threads += check.erased
        sums.add(check.links, 1)
        if check.fault:
            report.add([check.fault])
    report.add(_storage_faults(log))
    sums.add(log.scan(_LINKS), -1)
    if buckets := {bucket for bucket, total in enumerate(sums.sums) if total}:
        report.add(_index_faults(log, buckets, {fault.stream for fault in report.problems}))


def _storage_faults(log: Log) -> Iterator[Fault]:
    for position, message in log.storage_faults():
        found = log.commits("WHERE position = ?", (position,)) if position else []
        where = (encodable(str(found[0].stream)), found[0].version) if found else ()
        yield Fault("storage_damaged", f"the database reports: {message}", *where)


def _index_faults(log: Log, buckets: set[int], damaged: set[str | None]) -> Iterator[Fault]:
    """Name the rows that differ, holding only those of a few of the buckets that do."""
    buckets = set(sorted(buckets)[:64])
    stored = {link for link in log.scan(_LINKS) if hash(link[2]) % _BUCKETS in buckets}
    commits = (each for each in log.scan_commits() if hash(each.stream) % _BUCKETS in buckets)
    rebuilt = {link for stream in by_stream(commits, None) for link in StreamCheck(stream).links}
    for link in sorted(stored ^ rebuilt, key=ascii):
        if link[2] not in damaged:
            yield index_fault(link, missing=link in rebuilt)


def index_fault(link: Link, *, missing: bool) -> Fault:
    subject, _, stream, _ = link
    message = (
        f"the index lacks its row for {subject}; rebuild mends that"
        if missing
        else f"the index has a row for {subject} that the log does not bear out; "
        "either the index was changed or commits were removed"
    )
    return Fault("index_mismatch", encodable(message), encodable(str(stream)))
