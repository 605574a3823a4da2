"""Where threads came from: their templates, and the threads that they were forked from."""

from typing import Any

from goalstate.core.events import ThreadStarted, plain
from goalstate.log.base import Log
from goalstate.log.commits import Commit, read_events
from goalstate.projections.paging import newest_commits


def source_of(first: Commit | None) -> dict[str, Any]:
    """Of the thread that this commit starts. Empty once it is erased."""
    event = first and read_events(first)[0]
    return (plain(event.source) or {}) if isinstance(event, ThreadStarted) else {}


def template_of(log: Log, thread_id: str) -> str | None:
    name = source_of(log.read_one(thread_id, 1)).get("template")
    return name if isinstance(name, str) else None


def forks_of(log: Log, thread_id: str) -> list[str]:
    """The threads that hold a copy of this one's entries."""
    forks = newest_commits(log, "version = 1 AND outcome LIKE ?", ['%"origin":"fork"%'])
    return [first.stream for first in forks if source_of(first).get("fork_of") == thread_id]
