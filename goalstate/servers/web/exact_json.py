"""JSON that JavaScript reads without loss."""

import json
from math import isfinite
from typing import Any

from fastapi.responses import JSONResponse

from goalstate.store.plain import as_data

_LARGEST_EXACT = 2**53 - 1


class ExactJSON(JSONResponse):
    def render(self, content: object) -> bytes:
        return exact_json(content).encode()


def exact_json(report: object) -> str:
    return json.dumps(_exact(as_data(report)), separators=(",", ":"))


def _exact(data: Any) -> Any:
    """A time can sit anywhere, in a tool's result too, so the rule goes by size and not by name."""
    if isinstance(data, dict):
        return {key: _exact(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_exact(item) for item in data]
    if isinstance(data, int) and abs(data) > _LARGEST_EXACT:
        return str(data)
    if isinstance(data, float) and not isfinite(data):  # in a rejected proposal
        return json.dumps(data)
    return data
