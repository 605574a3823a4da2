"""Small builders that many tests share."""

import contextlib
import io
import json
import os
from typing import NamedTuple

import pytest

from goalstate import CreateEventsGoal, DatasetSummaryAgentGoal, DatasetTriageGoal
from goalstate.cli.main import main


def triage(dataset="ds", labels="abc", **fields):
    vocabulary = {label: f"Meaning of {label}." for label in labels}
    return DatasetTriageGoal(dataset_id=dataset, label_vocabulary=vocabulary, **fields)


def summary(dataset="ds", **fields):
    return DatasetSummaryAgentGoal(dataset_id=dataset, **fields)


def events_goal(dataset="ds", **fields):
    return CreateEventsGoal(dataset_id=dataset, event_vocabulary={"brake": "A stop."}, **fields)


def decision(label, applies=False, **fields):
    reason = f"Looked at {label}."
    return {"label": label, "applies": applies, "justification": reason, "confidence": 0.9} | fields


def decisions(applied="", labels="abc"):
    return {"label_decisions": [decision(label, label in applied) for label in labels]}


def triaged(store, dataset="ds", applied="a", labels="abc", actor=None, **options):
    """A thread whose one triage goal is achieved."""
    thread = store.start(goals=[triage(dataset, labels)], **options)
    assert thread.goals[0].submit(decisions(applied, labels), actor=actor).accepted
    return thread


def types(thread):
    return [entry.type for entry in thread.history()]


def codes(verdict):
    return [problem.code for problem in verdict.problems]


def unavailable(reason):
    """Skip for want of a program or an extra. In CI, which installs them all, fail instead."""
    if os.environ.get("GOALSTATE_TEST_STRICT"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*arguments):
    """Run the command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main([str(argument) for argument in arguments])
    return Ran(ended.value.code or 0, out.getvalue(), err.getvalue())
