"""Where an output's schema comes from, and how it sits in a tool's."""

from copy import deepcopy
from typing import Any

from goalstate.goals.schemas import Schema, subschemas

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}


def schema_of_example(example: object) -> Schema:
    return _schema_of_all([example])


def _schema_of_all(examples: list[Any]) -> Schema:
    """A field is required if every example gives it a value. A null says nothing of the type."""
    scalars = dict.fromkeys(_TYPES[type(each)] for each in examples if type(each) in _TYPES)
    forms: list[Schema] = [{"type": kind} for kind in scalars]
    if lists := [each for each in examples if isinstance(each, list)]:
        items = _schema_of_all([item for each in lists for item in each])
        forms.append({"type": "array", "items": items})
    if objects := [each for each in examples if isinstance(each, dict)]:
        fields: dict[str, list[Any]] = {}
        for each in objects:
            for name, value in each.items():
                fields.setdefault(name, []).extend([] if value is None else [value])
        closed = {
            "properties": {name: _schema_of_all(values) for name, values in fields.items()},
            "required": [name for name, values in fields.items() if len(values) == len(objects)],
            "additionalProperties": False,
        }
        forms.append({"type": "object"} | (closed if fields else {}))
    return {"anyOf": forms} if len(forms) > 1 else next(iter(forms), {})


def with_output(answer: Schema, output: Schema) -> Schema:
    """The answer's schema with the output's inside, and its references moved to the top."""
    output = {
        key: value for key, value in deepcopy(output).items() if key not in ("$schema", "$id")
    }
    is_recursive = False
    for _, part in subschemas(output):
        if "$ref" in part:
            target = part["$ref"].replace("#/definitions/", "#/$defs/", 1)
            if not target.startswith("#/$defs/"):
                is_recursive, target = True, f"#/$defs/_output{target[1:]}"
            part["$ref"] = target
    shared = output.pop("definitions", {}) | output.pop("$defs", {})
    if is_recursive:
        shared["_output"], output = output, {"$ref": "#/$defs/_output"}
    properties = {"output": output} | answer["properties"]
    return answer | {"properties": properties} | ({"$defs": shared} if shared else {})
