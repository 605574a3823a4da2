"""What every contender does: declare a 10-label triage, then check and record its answer."""

from typing import Any, Protocol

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


def answer(number: int) -> dict[str, Any]:
    return {
        "label_decisions": [
            {
                "label": label,
                "applies": (number + index) % 3 == 0,
                "justification": f"Checked the {label} signals of run {number} against the rule.",
                "confidence": (50 + (number + index) % 50) / 100,
            }
            for index, label in enumerate(VOCABULARY)
        ]
    }


def applied_labels(number: int) -> list[str]:
    return [each["label"] for each in answer(number)["label_decisions"] if each["applies"]]


class Contender(Protocol):
    def turn(self, dataset_id: str, answer: dict[str, Any]) -> Any:
        """Two durable commits. Returns what `load` takes."""

    def load(self, identity: Any) -> list[str]:
        """The applied labels, from a typed result loaded with nothing cached above the database."""

    def close(self) -> None: ...
