"""What the handles of one thread share: its state as last seen, and the way to write to it."""

from goalstate.core.actions import Action
from goalstate.core.state import ThreadState, TurnState
from goalstate.errors import InputError, NotFoundError
from goalstate.log.base import Transaction
from goalstate.projections.history import Entry, entries_of
from goalstate.projections.threads import catch_up, existing, load
from goalstate.store.writer import Writer, Written


class ThreadCursor:
    __slots__ = ("_rollbacks", "_state", "_transaction", "is_past", "thread_id", "writer")

    def __init__(self, writer: Writer, state: ThreadState, *, is_past: bool = False) -> None:
        self.writer = writer
        self.thread_id = state.thread_id
        self.is_past = is_past
        self._keep(state)

    @property
    def state(self) -> ThreadState:
        """Never one that was rolled back."""
        if self._transaction is not None and self.peek() is None:
            self.refresh()
        return self._state

    def peek(self) -> ThreadState | None:
        """The state, with no I/O. None if it was rolled back, or is of another's transaction."""
        state, seen_in = self._state, self._transaction
        if seen_in is None:
            return state
        holds = seen_in.committed or seen_in is self.writer.log.open_transaction()
        return state if holds and seen_in.rollbacks == self._rollbacks else None

    def whole(self) -> ThreadState:
        """The state with every turn loaded."""
        state = self.state
        if len(state.turns) < state.last_turn:
            self._keep(state := existing(load(self.writer.log, self.thread_id, whole=True)))
        return state

    def turn(self, number: int) -> TurnState:
        turn = self.state.turns.get(number) or self.whole().turns.get(number)
        if turn is None:
            raise NotFoundError(f"thread {self.thread_id} has no turn {number}")
        return turn

    def refresh(self) -> None:
        if not self.is_past:
            self._keep(existing(catch_up(self.writer.log, self._state)))

    def history(self) -> list[Entry]:
        """Up to the state that the handles show."""
        last = self.state.entries
        entries = entries_of(self.writer.log.read(self.thread_id))
        return [entry for entry in entries if entry.seq <= last]

    def write(self, action: Action, actor: str | None = None, key: str | None = None) -> Written:
        if self.is_past:
            raise InputError("this is a thread's past, which is read-only")
        if number := getattr(action, "turn", None):
            self.turn(number)
        written = self.writer.write(self.state, action, actor, key)
        if written.repeated:
            self.refresh()
        elif written.state.version >= self._state.version:  # another thread may have got further
            self._keep(written.state)
        return written

    def _keep(self, state: ThreadState) -> None:
        transaction: Transaction | None = self.writer.log.open_transaction()
        self._state, self._transaction = state, transaction
        self._rollbacks = transaction.rollbacks if transaction else 0
