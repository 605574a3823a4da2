"""Text on its way from a caller into the log, and from the log to a person."""

import json
import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import accumulate
from os import PathLike
from typing import Any

import msgspec
from pydantic_core import to_jsonable_python

from goalstate.errors import InputError
from goalstate.limits import MAX_BYTES, MAX_DEPTH, MAX_ID_LENGTH

FilePath = str | PathLike[str]

JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# Control characters but the line break, and the marks that reorder what is displayed.
_ACTIVE = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# A subclass of `str`, such as an enum member, may print as one text and be stored as another.
_exact = str.__str__


def check_id(field: str, value: object) -> str:
    """An id, actor or key. The hash's input is one field a line, so none may hold a line break."""
    if not isinstance(value, str):
        raise InputError(f"{field} must be a string, not {type(value).__name__}")
    if not 0 < len(value) <= MAX_ID_LENGTH:
        raise InputError(f"{field} must have 1 to {MAX_ID_LENGTH} characters, not {len(value)}")
    if value != value.strip() or (not value.isprintable() and _CONTROL.search(value)):
        raise InputError(f"{field} {value!r} has a control character, or a space at one end")
    return _exact(value)


def optional_id(field: str, value: object) -> str | None:
    return None if value is None else check_id(field, value)


def check_text(field: str, value: object, *, blank: bool = False) -> str:
    """Prose: a message, a reply or a reason."""
    if not isinstance(value, str):
        raise InputError(f"{field} must be a string, not {type(value).__name__}")
    if not blank and not value.strip():
        raise InputError(f"{field} must not be blank")
    text = encodable(value)
    _check_size(field, text)
    return text


def encodable(text: str) -> str:
    """The text, with any lone surrogate written as its escape, since UTF-8 has none."""
    return _exact(text) if text.isascii() else text.encode(errors="backslashreplace").decode()


def printable(recorded: str) -> str:
    """The text, with whatever a terminal would act on written as its escape."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], recorded)


def one_line(recorded: str) -> str:
    """As `printable`, on one line, so that it cannot pass for a line of ours."""
    return printable(recorded).replace("\n", " ⏎ ")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def actor_name(actor: str | None) -> str:
    return actor or "an unnamed actor"


def answer_text(answer: object) -> str:
    """An answer as it came. This never fails: a wrong answer must reach the log."""
    if isinstance(answer, str):
        return encodable(answer)
    if isinstance(answer, bytes):
        return answer.decode(errors="backslashreplace")
    try:
        return _json_text(answer)
    except Exception:  # it is the caller's object, and any of its methods may raise
        return _described(answer)


def json_bytes(field: str, value: object) -> bytes:
    """Any value as strict JSON that reads back. What JSON cannot hold is kept as a string."""
    try:
        text = _json_text(value)
    except Exception:
        text = json.dumps(_described(value))
    _check_size(field, text)
    if not too_deep(text):
        with suppress(ValueError):
            return msgspec.json.encode(json.loads(text, parse_constant=str))
    return json.dumps(text).encode()


def too_large(text: str) -> bool:
    return len(text) > MAX_BYTES or (len(text) > MAX_BYTES // 4 and len(text.encode()) > MAX_BYTES)


def too_deep(text: str) -> bool:
    """Whether JSON text nests past the limit, found without parsing it."""
    if text.count("{") + text.count("[") <= MAX_DEPTH:
        return False
    brackets = JSON_STRING.sub("", text).encode().translate(None, _NOT_BRACKETS)
    return any(map(MAX_DEPTH.__lt__, accumulate(map(_DEPTH_CHANGE.__getitem__, brackets))))


def _check_size(field: str, text: str) -> None:
    if too_large(text):
        raise InputError(f"{field} is larger than the limit of {MAX_BYTES >> 20} MiB")


def _json_text(value: object) -> str:
    try:
        encoded = _encode(value)
        if b"null" not in encoded:  # which msgspec also writes for NaN and the infinities
            return encoded.decode()
    except UnicodeError:
        pass
    plain = msgspec.to_builtins(value, enc_hook=_plain)
    return encodable(json.dumps(plain, ensure_ascii=False, separators=(",", ":")))


def _plain(value: Any) -> object:
    if hasattr(value, "__pydantic_serializer__"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, datetime):  # a subclass: pandas's writes its nanoseconds
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    # To read an iterator, such as an open file, would use it up.
    return repr(value) if isinstance(value, Iterator) else to_jsonable_python(value, fallback=repr)


def _described(value: object) -> str:
    try:
        return encodable(reprlib.repr(value))
    except Exception:
        return f"<{type(value).__name__}>"


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
