"""Many processes race on one goal: achieving against failing against cancelling."""

import multiprocessing
import time
from collections import Counter
from random import Random

from goalstate import Store
from tests.support import decisions, triage, types

PROCESSES = 16
GOAL_ENDINGS = ("goal_achieved", "goal_failed")
TURN_ENDINGS = ("turn_completed", "turn_failed", "turn_cancelled")


def race_on_goals(db, rounds, seed):
    with Store(db, effects={"dataset_triage": print}) as store:
        ids = [store.start(goals=[triage(f"ds{each}")]).thread_id for each in range(rounds)]
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(PROCESSES), context.Queue()
    racers = [
        context.Process(target=_race, args=(db, ids, f"{seed}/{n}", barrier, results), daemon=True)
        for n in range(PROCESSES)
    ]
    for racer in racers:
        racer.start()
    reports = [results.get(timeout=120 + rounds) for _ in racers]
    for racer in racers:
        racer.join()
    errors = [error for _, errors in reports for error in errors]
    assert not errors, errors

    counts = Counter()
    with Store(db) as store:
        for number, thread in enumerate(map(store.thread, ids)):
            recorded = Counter(types(thread))
            assert sum(map(recorded.get, recorded.keys() & GOAL_ENDINGS)) == 1, recorded
            assert sum(map(recorded.get, recorded.keys() & TURN_ENDINGS)) == 1, recorded
            achieved = thread.goals[0].status == "achieved"
            keys = {e.key for ran, _ in reports for e in ran if e.thread_id == thread.thread_id}
            assert len(keys) == len(store.dataset(f"ds{number}").tags) == achieved
            counts[f"goal {thread.goals[0].status}, turn {thread.status}"] += 1
        assert store.verify().ok
    return {"races": rounds} | dict(sorted(counts.items()))


def _race(db, ids, seed, barrier, results):
    random, ran, errors = Random(seed), [], []
    with Store(db, effects={"dataset_triage": ran.append}) as store:
        for thread in map(store.thread, ids):
            move = random.choice([_achieve, _give_up, _cancel])
            barrier.wait(120)
            time.sleep(random.uniform(0, 0.002))
            try:
                move(thread, random)
            except Exception as error:
                errors.append(repr(error))
    results.put((ran, errors))


def _achieve(thread, random):
    thread.goals[0].submit(decisions(random.choice("abc")))


def _give_up(thread, random):
    thread.goals[0].give_up("The log is unreadable.")


def _cancel(thread, random):
    thread.cancel("No longer needed.")
