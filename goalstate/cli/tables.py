"""Rows of a report as JSON or CSV, written one at a time so that any number fit in memory."""

import csv
import json
import re
import sys
from collections.abc import Iterable

import attrs

from goalstate.store.plain import as_data
from goalstate.values import printable

# Where a cell may begin: a spreadsheet set to semicolons splits there, and at line breaks, even
# inside our quotes. Some also take the full-width signs for the start of a formula.
_FORMULA = re.compile('(?:^|(?<=[;\n]))(?=(?:[^\\S\n]|")*+[-=+@\uff0d\uff1d\uff0b\uff20])')


def print_json_rows(rows: Iterable[object]) -> None:
    opening = "["
    for row in rows:
        sys.stdout.write(f"{opening}\n  {json.dumps(as_data(row))}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def print_csv(kind: type, rows: Iterable[object]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(attrs.fields_dict(kind))
    writer.writerows(map(_cell, as_data(row).values()) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        value = "\n".join(value)
    return _FORMULA.sub("'", printable(value)) if isinstance(value, str) else value
