"""Print the median time of a turn and of a cold load, with contenders taking rounds in turn."""

from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.ours import Floor, Goalstate
from benchmarks.with_eventsourcing import Eventsourcing
from benchmarks.work import answer, applied_labels

ROUNDS, TURNS = 15, 200

with TemporaryDirectory() as folder:
    kinds = (Goalstate, Eventsourcing, Floor)
    contenders = {kind.__name__: kind(f"{folder}/{kind.__name__}") for kind in kinds}
    times = defaultdict(list)
    for first in range(0, ROUNDS * TURNS, TURNS):
        numbers = range(first, first + TURNS)
        work = [(f"ds_{number:06}", answer(number)) for number in numbers]
        for name, contender in contenders.items():
            began = perf_counter()
            identities = [contender.turn(*each) for each in work]
            times["turn", name].append(perf_counter() - began)
            if name != "Floor":
                began = perf_counter()
                loaded = [contender.load(identity) for identity in identities]
                times["cold load", name].append(perf_counter() - began)
                assert loaded == [applied_labels(number) for number in numbers]
    for (row, name), taken in sorted(times.items()):
        ratio = median(taken) / median(times[row, "Goalstate"])
        print(f"{row:10} {name:14} {median(taken) / TURNS * 1e6:7.1f} µs  {ratio:5.2f}×")
    for name, contender in contenders.items():
        contender.close()
        print(f"bytes      {name:14} {Path(folder, name).stat().st_size // (ROUNDS * TURNS):7}")
