"""What every contender does: declare a 10-label triage, then check and record its answer."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

VOCABULARY = {
    "crash": "The robot made unplanned contact with an obstacle or the ground.",
    "gps-degraded": "GPS accuracy dropped below usable thresholds for any period.",
    "needs-review": "Anything anomalous that a person should look at.",
    "nominal": "The run completed without incident.",
    "low-battery": "The charge fell below 15% before the run ended.",
    "overheating": "A motor or controller passed its rated temperature.",
    "link-lost": "The control link dropped for more than a second.",
    "manual-takeover": "An operator took control from the autopilot.",
    "sensor-fault": "A sensor stopped reporting or reported nonsense.",
    "geofence": "The robot left its permitted area.",
}

Job = tuple[str, dict[str, Any]]  # a dataset's id and the answer for it


def job(number: int) -> Job:
    decisions = [
        {
            "label": label,
            "applies": (number + index) % 3 == 0,
            "justification": f"Checked the {label} signals of run {number} against the rule.",
            "confidence": (50 + (number + index) % 50) / 100,
        }
        for index, label in enumerate(VOCABULARY)
    ]
    return f"ds_{number:07}", {"label_decisions": decisions}


def applied_labels(answer: dict[str, Any]) -> list[str]:
    return [each["label"] for each in answer["label_decisions"] if each["applies"]]


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    label: str
    applies: bool
    justification: str = Field(min_length=1)
    confidence: float = Field(ge=0, le=1)


class Result(BaseModel):
    """The peers' typed result."""

    label_decisions: list[Decision]

    @property
    def applied_labels(self) -> list[str]:
        return [each.label for each in self.label_decisions if each.applies]


def checked(answer: dict[str, Any], vocabulary: dict[str, str]) -> list[dict[str, Any]]:
    """The peers' validation."""
    result = Result.model_validate(answer)
    if sorted(each.label for each in result.label_decisions) != sorted(vocabulary):
        raise ValueError("each label must be decided exactly once")
    return result.model_dump()["label_decisions"]
