"""Read and write the recording of one test."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from goalstate.audit.why import require_sound
from goalstate.core import events as e
from goalstate.core.actions import OpenTurn
from goalstate.errors import GoalstateError, InputError
from goalstate.log.base import Log
from goalstate.log.bundles import is_bundle
from goalstate.log.commits import read_outcome
from goalstate.projections.links import links_of
from goalstate.projections.threads import Record, records_of
from goalstate.regression.declarations import declaration_of
from goalstate.regression.recorded import GENERATED_ID, action_of, rulings_of
from goalstate.regression.rounds import round_in
from goalstate.regression.scrubbing import Scrubber
from goalstate.store.store import Store


def threads_in(log: Log) -> Iterator[list[Record]]:
    """One at a time, in the order of their starts, each with its chain checked."""
    # A thread that lost its first commit must still be found, to be refused.
    sql = """SELECT stream FROM goalstate_commits WHERE turn > 0
        GROUP BY stream ORDER BY min(at), min(position)"""
    for (thread_id,) in log.query(sql):
        require_sound(log, thread_id)
        yield [*records_of(log.read(thread_id))]


def load(path: Path) -> list[list[Record]]:
    with Store(path, read_only=True) as bundle:
        return [*threads_in(bundle.log)]


def save(log: Log, path: Path, scrubber: Scrubber) -> None:
    """Unless the file already says the same. Reviews are the test's own, and are left out."""
    threads = [*threads_in(log)]
    if place := _secret_in(threads, scrubber):
        raise InputError(
            f"nothing was saved: {place} holds text that is to be scrubbed. Keep secrets out of "
            "thread ids, and add patterns before the first write"
        )
    with suppress(GoalstateError):  # missing or damaged, and so to be replaced
        before = load(path)
        if _same(before, threads) and not _secret_in(before, scrubber):
            return
    path.parent.mkdir(parents=True, exist_ok=True)
    if not is_bundle(path):  # such as one that a merge has mangled, which export would spare
        path.unlink(missing_ok=True)
    with Store(":memory:") as copy:
        for records in threads:
            for commit, _ in records:
                copy.log.append(commit, links_of(commit, read_outcome(commit)))
        copy.export(path)


def _secret_in(threads: list[list[Record]], scrubber: Scrubber) -> str | None:
    for records in threads:
        for commit, events in records:
            held = [GENERATED_ID.sub("", commit.stream), commit.actor, *events]
            if scrubber.value(held) != held:
                return scrubber.text(commit.place)
    return None


def _same(before: list[list[Record]], after: list[list[Record]]) -> bool:
    """Tasks may start their threads in any order."""
    left = [*map(_gist, before)]
    for gist in map(_gist, after):
        if gist not in left:
            return False
        left.remove(gist)
    return not left


def _gist(records: list[Record]) -> list[object]:
    """Not ids, times, notes, our own wording, or the arguments and results of other tools."""
    gist: list[object] = []
    for commit, events in records:
        if commit.action == OpenTurn.name:
            opening = action_of(commit, events)
            assert isinstance(opening, OpenTurn)
            gist += [declaration_of(opening), opening.retry_budget]
        if ending := round_in(events):
            gist += [ending.returned, ending.raised]
        if facts := [_fact(event) for event in events if not isinstance(event, e.Noted)]:
            gist += [commit.actor, facts, [ruling.gist for ruling in rulings_of(events)]]
    return gist


def _fact(event: e.Event) -> object:
    match event:
        case e.GoalAchieved():
            return event.goal, e.plain(event.result)
        case e.ToolCalled():
            return event.name, event.failed
        case e.Replied() | e.RepliedLate():
            return event.text
        case e.GoalFailed() | e.TurnFailed():
            return event.permanent()
    return event.type
