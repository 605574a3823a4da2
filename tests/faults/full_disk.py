"""Fill a small disk under a store: a tmpfs, in a mount namespace that ends with the run."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

from goalstate import StorageError, Store
from tests.pages import ROOT
from tests.servers.postgresql import Postgres
from tests.support import decisions, triage, types, unavailable

MEGABYTES = {"sqlite": 64, "postgresql": 192}


def fill_disk(kind, fills, seed):
    unshare = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        unavailable("a disk of the tests' own needs Linux's unshare, with user namespaces")
    with tempfile.TemporaryDirectory() as folder:
        command = [*unshare, sys.executable, "-m", __name__, kind, folder, str(fills), str(seed)]
        ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def _in_namespace(kind, folder, fills, seed):
    size = f"size={MEGABYTES[kind]}m"
    subprocess.run(["mount", "-t", "tmpfs", "-o", size, "tmpfs", folder], check=True)
    tempfile.tempdir = folder
    random, counts = Random(seed), Counter()
    with ExitStack() as stack:
        db = f"{folder}/goals.db"
        if kind == "postgresql":
            not_root = ["unshare", "--map-user=1", "--map-group=1"]
            db = stack.enter_context(Postgres(wrapper=not_root)).new_schema()
        store = stack.enter_context(Store(db))
        for number in range(int(fills)):
            ballast = Path(folder, "ballast")
            with suppress(OSError), ballast.open("wb", buffering=0) as file:
                for _ in range(MEGABYTES[kind] + 1):
                    file.write(bytes(1 << 20))
            os.truncate(ballast, ballast.stat().st_size - random.randrange(200_000))
            thread, recorded = _write_until_full(store, random, in_transaction=number % 2)
            ballast.unlink()
            counts["fills"] += 1
            counts["acknowledged tool calls, all found"] += recorded
            if thread:
                assert types(thread).count("tool_called") == recorded
                assert types(store.thread(thread.thread_id)) == types(thread)
            assert (thread or store.start(goals=[triage()])).goals[0].submit(decisions()).accepted
        report = store.verify()
        assert report.ok, report.problems
    print(json.dumps(counts))


def _write_until_full(store, random, in_transaction):
    thread, recorded = None, 0
    try:
        thread = store.start(goals=[triage()])
        for _ in range(10_000):
            with ExitStack() as stack:
                if in_transaction:
                    stack.enter_context(store.transaction())
                thread.turn.record_tool("read", {}, random.randbytes(random.randrange(9000)).hex())
            recorded += 1
    except StorageError as error:
        assert "is full; nothing was recorded" in str(error), error
        return thread, recorded
    raise AssertionError("the disk never filled")


if __name__ == "__main__":
    _in_namespace(*sys.argv[1:])
