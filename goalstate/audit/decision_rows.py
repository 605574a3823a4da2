"""The label decisions of a whole store: those of achieved goals in live threads.

Each step passes on fewer rows to a dearer one: SQL picks commits by their outcome's text, the
body settles what was said, and only a row that is left costs queries of its own.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property, lru_cache

from attrs import frozen

from goalstate.audit.ranking import Key, ranking_of
from goalstate.audit.said import Said, said_in
from goalstate.audit.search import Words
from goalstate.audit.why import require_sound
from goalstate.core import events as e
from goalstate.core.changes import Change
from goalstate.errors import DamagedLogError
from goalstate.log.base import Log
from goalstate.log.commits import REVIEWS_PREFIX, Commit, read_outcome
from goalstate.projections.datasets import Review, reviews_of, rulings
from goalstate.projections.forks import template_of
from goalstate.projections.history import Entry, entries_of
from goalstate.projections.links import DATASET
from goalstate.projections.paging import (
    END,
    cursor_of,
    key_of,
    newest_commits,
    sorted_on_disk,
    turn_commits,
)
from goalstate.projections.stories import decider_of
from goalstate.times import to_nanoseconds

_LINKED = (
    "FROM goalstate_links l JOIN goalstate_commits c ON c.stream = l.stream AND c.version = l.ref"
)


@frozen
class DecisionRow:
    dataset_id: str
    label: str
    applies: bool
    confidence: float | None
    justification: str | None
    actor: str | None
    at: datetime
    current: bool  # no later decision of an agent replaces it
    ruling: bool | None  # a reviewer's standing ruling on this label of this dataset
    template: str | None
    thread_id: str
    turn: int
    goal: int
    erased: bool
    cursor: str


@frozen(kw_only=True)
class Scope:
    """The filters that every question takes. None lets all through."""

    dataset: str | None = None
    actor: str | None = None
    template: str | None = None
    since: int = -END
    until: int = END

    def spans(self, instant: int) -> bool:
        return self.since <= instant < self.until


@frozen(kw_only=True)
class DecisionFilter(Scope):
    label: str | None  # case-folded
    applies: bool | None
    confidence: tuple[float, float] | None
    words: Words | None
    current: bool | None
    reviewed: bool | None

    @property
    def is_review_queue(self) -> bool:
        """Whether it narrows by nothing but a label, `current` and `reviewed`."""
        narrows = self.dataset, self.actor, self.template, self.applies, self.confidence, self.words
        return narrows.count(None) == len(narrows) and (self.since, self.until) == (-END, END)


def newest_decisions(log: Log, wanted: DecisionFilter, after: str | None) -> Iterator[DecisionRow]:
    start, seen = (END, -1) if after is None else key_of(after, tuple[int, int])

    def rows() -> Iterator[DecisionRow | None]:
        for commit in _candidates(log, wanted, start):
            decided = _Decided(log, commit)
            for number, said in enumerate(decided.said):
                if (commit.position < start or number > seen) and _fits(said, wanted):
                    yield decided.row(said, wanted, commit.position, number)

    return filter(None, rows())


def least_confident(log: Log, wanted: DecisionFilter, after: str | None) -> Iterator[DecisionRow]:
    """Among equals, the oldest first."""
    seen = (-1.0, 0, 0) if after is None else key_of(after, tuple[float, int, int])

    def keys() -> Iterator[Key]:
        for commit in _candidates(log, wanted, END):
            for number, said in enumerate(said_in(commit)):
                if (key := (said.rank, commit.position, number)) > seen and _fits(said, wanted):
                    yield key

    @lru_cache(maxsize=64)
    def decided_at(position: int) -> _Decided:
        return _Decided(log, _commit_at(log, position))

    def rows(ranked: Iterator[Key]) -> Iterator[DecisionRow | None]:
        for key in ranked:
            decided = decided_at(key[1])
            yield decided.row(decided.said[key[2]], wanted, *key)

    # What a transaction sees may yet be rolled back, so it must not be remembered.
    if wanted.is_review_queue and not log.open_transaction():
        return filter(None, rows(ranking_of(log).after(log, seen, wanted.label)))
    return filter(None, rows(sorted_on_disk(keys(), width=3, keys=3)))


def _commit_at(log: Log, position: int) -> Commit:
    for commit in log.commits("WHERE position = ?", (position,)):
        return commit
    raise DamagedLogError(f"the commit at position {position} has gone from {log.name}")


def _candidates(log: Log, wanted: DecisionFilter, start: int) -> Iterator[Commit]:
    """Newest first, every commit that may hold a wanted decision."""
    label = wanted.label if re.fullmatch("[a-z0-9_-]+", wanted.label or "") else "%"
    value = {True: "true", False: "false", None: ""}[wanted.applies]
    # Without an accepted answer in the commit, the decider and the time are an earlier commit's.
    where = "lower(outcome) LIKE ? AND (outcome NOT LIKE ? OR at >= ? AND at < ?"
    parameters = [
        f'%"tags":{{%"{label}":{value}%',
        '%"answer_accepted"%',
        wanted.since,
        wanted.until,
    ]
    where += " AND actor = ?)" if wanted.actor else ")"
    parameters += [wanted.actor] if wanted.actor else []
    if wanted.dataset is None:
        commits = newest_commits(log, where, parameters, start)
    else:
        positions = log.query(
            f"SELECT DISTINCT c.position {_LINKED} WHERE l.subject = ? AND l.stamp > 0 "
            "AND c.position <= ? ORDER BY c.position DESC",
            (DATASET + wanted.dataset, start),
        )
        clause = f"WHERE {where} AND position = ?"
        commits = (each for row in positions for each in log.commits(clause, [*parameters, *row]))
    return (each for each in commits if not wanted.words or wanted.words.may_be_in(each.body or ""))


def _fits(said: Said, wanted: DecisionFilter) -> bool:
    bounds, confidence = wanted.confidence, said.confidence
    return (
        wanted.dataset in (None, said.change.dataset)
        and (wanted.label is None or wanted.label == said.label.casefold())
        and wanted.applies in (None, said.applies)
        and (not bounds or (confidence is not None and bounds[0] <= confidence <= bounds[1]))
        and (not wanted.words or wanted.words.are_in(said.justification or ""))
    )


class _Decided:
    """A commit that changed tags. What its rows need of the rest of the log is read once."""

    def __init__(self, log: Log, commit: Commit) -> None:
        self._log, self._commit = log, commit
        self._standing: dict[int, tuple[set[str], dict[str, Review]]] = {}
        self.said = said_in(commit)
        if commit.body is None:
            require_sound(log, commit.stream)  # or a body that was removed would pass for erased

    def row(self, said: Said, wanted: DecisionFilter, *key: object) -> DecisionRow | None:
        commit, change, label = self._commit, said.change, said.label
        if wanted.template is not None and wanted.template != self._template:
            return None
        entry = decider_of([each for each in self._entries if each.goal == change.goal], label)
        if wanted.actor not in (None, entry.actor) or not wanted.spans(to_nanoseconds(entry.at)):
            return None
        if change.goal not in self._standing:
            reviews = reviews_of(self._log.read(REVIEWS_PREFIX + change.dataset))
            self._standing[change.goal] = self._never_replaced(change), rulings(reviews)
        standing, ruled = self._standing[change.goal]
        current, reviewed = label in standing, label in ruled
        if wanted.current not in (None, current) or wanted.reviewed not in (None, reviewed):
            return None
        return DecisionRow(
            change.dataset, label, said.applies, said.confidence, said.justification, entry.actor,
            entry.at, current, ruled[label].applies if reviewed else None, self._template,
            commit.stream, commit.turn, change.goal, commit.body is None, cursor_of(*key),
        )  # fmt: skip

    @cached_property
    def _template(self) -> str | None:
        return template_of(self._log, self._commit.stream)

    @cached_property
    def _entries(self) -> list[Entry]:
        commit = self._commit
        entries = list(entries_of([commit]))
        if any(type(entry.event) is e.AnswerAccepted for entry in entries):
            return entries
        return list(entries_of(turn_commits(self._log, commit.stream, commit.turn, commit.version)))

    def _never_replaced(self, change: Change) -> set[str]:
        """Walks up from the change's own rank, so that no long history is read each time."""
        labels, stamp, stream = set(change.tags), change.stamp, self._commit.stream
        while labels and (
            later := self._log.query(
                f"SELECT l.stamp, l.stream, c.position {_LINKED} WHERE l.subject = ? "
                "AND (l.stamp, l.stream) > (?, ?) ORDER BY l.stamp, l.stream LIMIT 1",
                (DATASET + change.dataset, stamp, stream),
            )
        ):
            stamp, stream, position = later[0]
            for other in read_outcome(_commit_at(self._log, position)).changes:
                if (other.dataset, other.stamp) == (change.dataset, stamp):
                    labels -= other.tags.keys()
        return labels
