"""A simulated drive log, and a small rule-based agent that computes over it. No model is called."""

from collections.abc import Callable, Iterator
from itertools import groupby
from random import Random
from typing import Any, NamedTuple

from goalstate.store.goal import GoalHandle
from goalstate.store.turn import TurnHandle

GRAVITY = 9.81
SAMPLE_NS = 100_000_000
_START_NS = 1_767_254_400 * 10**9  # 2026-01-01 08:00 UTC


class Sample(NamedTuple):
    time: int
    speed: float  # m/s
    acceleration: float | None  # m/s²; None when the sensor is out
    satellites: int


def simulate_drive(seed: int, *, accelerometer: bool = True) -> list[Sample]:
    """Five minutes at 10 Hz, with sudden stops and a tunnel at places that the seed picks."""
    chance = Random(seed)
    stops = {chance.randrange(at, at + 500): chance.uniform(5.5, 8) for at in (300, 1200, 2100)}
    tunnel = chance.randrange(600, 2400)
    samples, speed = [], 14.0
    for tick in range(3000):
        braking = sum(force for at, force in stops.items() if at <= tick < at + 12)
        acceleration = (-braking or (16 - speed) / 8) + chance.gauss(0, 0.15)
        speed = max(0.0, speed + acceleration / 10)
        satellites = chance.randint(1, 3) if tunnel <= tick < tunnel + 90 else chance.randint(8, 12)
        reading = acceleration if accelerometer else None
        samples.append(Sample(_START_NS + tick * SAMPLE_NS, speed, reading, satellites))
    return samples


class RuleBasedAgent:
    actor = "rule-based-agent"

    def __init__(self, drives: dict[str, list[Sample]]) -> None:
        self._drives = drives

    def __call__(self, turn: TurnHandle) -> str:
        work = {"dataset_summary": _summarise, "dataset_triage": _triage, "create_events": _mark}
        for goal in turn.goals:
            if goal.status == "pending" and turn.status == "open":
                work[goal.goal_type](turn, goal, self._drives[str(goal.dataset_id)])
        return "I have gone through the drive log."


def _summarise(turn: TurnHandle, goal: GoalHandle[Any], drive: list[Sample]) -> None:
    speeds = [sample.speed for sample in drive]
    stats = {"km": round(sum(speeds) / 10_000, 2), "top_kmh": round(max(speeds) * 3.6)}
    turn.record_tool("speed_stats", {"channel": "speed"}, stats)
    minutes = len(drive) * SAMPLE_NS / 60e9
    goal.submit(
        {"summary": f"{stats['km']} km in {minutes:g} min, at up to {stats['top_kmh']} km/h."}
    )


def _triage(turn: TurnHandle, goal: GoalHandle[Any], drive: list[Sample]) -> None:
    peak = round(max(map(_braking_g, drive)), 2)
    braking = turn.record_tool("peak_deceleration", {"channel": "acceleration"}, {"g": peak})
    lost = sum(sample.satellites < 4 for sample in drive) / 10
    gps = turn.record_tool("time_below", {"channel": "satellites", "below": 4}, {"seconds": lost})
    findings = {
        "crash": (peak > 2, f"The peak deceleration is {peak} g; the rule is 2 g.", braking),
        "hard_braking": (
            peak > 0.5,
            f"The peak deceleration is {peak} g; the rule is 0.5 g.",
            braking,
        ),
        "gps_degraded": (lost > 5, f"Under 4 satellites for {lost:g} s; the rule is 5 s.", gps),
    }
    # The agent's own names have underscores. Only once it is told so does it use the vocabulary's.
    corrected = "Did you mean" in (turn.feedback or "")
    decisions = [
        {
            "label": name.replace("_", "-") if corrected else name,
            "applies": applies,
            "justification": reason,
            "confidence": 1.0,  # a rule either holds or does not
            "evidence": [cited],
        }
        for name, (applies, reason, cited) in findings.items()
    ]
    goal.submit({"label_decisions": decisions})


def _mark(turn: TurnHandle, goal: GoalHandle[Any], drive: list[Sample]) -> None:
    readings = sum(sample.acceleration is not None for sample in drive)
    runs = [run for run in _runs(drive, lambda sample: _braking_g(sample) > 0.5) if len(run) >= 3]
    found = {"readings": readings, "intervals": len(runs)}
    cited = turn.record_tool("find_intervals", {"channel": "acceleration", "over_g": 0.5}, found)
    if not readings:
        goal.give_up("the log has no accelerometer readings")
        return
    for run in runs:
        peak = max(map(_braking_g, run))
        tags = ["severe"] if peak > 0.7 else []
        goal.add_event(
            "hard_braking", run[0].time, run[-1].time, tags, f"Peak {peak:.2f} g.", [cited]
        )
    goal.finish()


def _braking_g(sample: Sample) -> float:
    return -(sample.acceleration or 0) / GRAVITY


def _runs(drive: list[Sample], holds: Callable[[Sample], bool]) -> Iterator[list[Sample]]:
    return (list(run) for held, run in groupby(drive, holds) if held)
