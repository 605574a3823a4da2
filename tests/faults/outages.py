"""Cut connections, and restart PostgreSQL, under writers that retry with the same key."""

import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from random import Random
from select import select
from threading import Event, Thread

from goalstate import BusyError, Store
from tests.support import decisions, triage, types

WRITERS = 4
ONCE = [
    "thread_started", "turn_opened", "goal_declared", "tool_called", "tool_called",
    "answer_accepted", "goal_achieved", "turn_completed",
]  # fmt: skip


def cut_connections(server, cuts, seed):
    db = server.new_schema()
    with Cutter(server.port, seed) as cutter:
        cutter.chance = 0
        with _writers(db.replace(f":{server.port}/", f":{cutter.port}/")) as counts:
            cutter.chance = 0.05
            deadline = time.monotonic() + 120 + cuts
            while len(cutter.cuts) < cuts and time.monotonic() < deadline:
                time.sleep(0.005)
            cutter.chance = 0
    assert len(cutter.cuts) >= cuts
    return {"cuts": len(cutter.cuts)} | counts


def restart_server(server, restarts, seed):
    random = Random(seed)
    with _writers(server.new_schema()) as counts:
        for number in range(restarts):
            written, deadline = counts["turns, each recorded once"], time.monotonic() + 120
            while counts["turns, each recorded once"] < written + 2 * WRITERS:
                assert time.monotonic() < deadline, "the writers did not come back"
                time.sleep(0.005)
            time.sleep(random.uniform(0, 0.05))
            server.stop(signal.SIGINT if number % 2 else signal.SIGQUIT)
            server.start()
    return {"restarts": restarts} | counts


@contextmanager
def _writers(db):
    """Write from several threads meanwhile, then check that nothing is missing or doubled."""
    counts, stop, done = Counter(), Event(), []

    def retried(write, *arguments, **options):
        for _ in range(100):
            try:
                return write(*arguments, **options)
            except BusyError as error:
                assert "retry" in str(error)
                counts["retries"] += 1
        raise AssertionError("the store did not come back")

    def together(turn):
        with store.transaction():
            return [turn.record_tool("read_log", {}, key, key=key) for key in ("one", "two")]

    def write(writer):
        for number in count():
            if stop.is_set():
                return
            name = f"{writer}-{number}"
            thread = retried(store.start, goals=[triage(name)], key=name)
            turn = thread.turn
            assert retried(together, turn) == [1, 2]
            goal = retried(lambda turn=turn: turn.goals[0])
            assert retried(goal.submit, decisions("a"), key="answer").accepted
            done.append(thread.thread_id)
            counts["turns, each recorded once"] = len(done)

    with Store(db) as store, ThreadPoolExecutor(WRITERS) as pool:
        writers = [pool.submit(write, writer) for writer in range(WRITERS)]
        try:
            yield counts
        finally:
            stop.set()
            for writer in writers:
                writer.result()
        assert counts["retries"], "no write was interrupted"
        assert all(types(store.thread(thread_id)) == ONCE for thread_id in done)
        report = store.verify()
        assert report.ok, report.problems
        assert report.threads == len(done)


class Cutter:
    """A relay to the test server that drops a request, half of it, or its reply, and hangs up."""

    SPARED = 6  # requests of each connection, in which it logs in

    def __init__(self, server_port, seed=0):
        self.chance = 0
        self.drop_reply_to = None  # bytes in the next request to lose the reply to
        self.cuts = []
        self._random = Random(seed)
        self._server = ("127.0.0.1", server_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = 0
            while data := (source := select([client, server], [], [])[0][0]).recv(1 << 16):
                requests += source is client
                if source is client and (share := self._share_to_pass(data, requests)) is not None:
                    server.sendall(data[: int(len(data) * share)])
                    if share == 1:
                        server.recv(1)
                    self.cuts.append(share)
                    return
                (server if source is client else client).sendall(data)

    def _share_to_pass(self, request, number):
        if self.drop_reply_to and self.drop_reply_to in request:
            self.drop_reply_to = None
            return 1
        if number > self.SPARED and self._random.random() < self.chance:
            return self._random.choice([0, 0.5, 1, 1])
        return None
