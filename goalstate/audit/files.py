"""Write a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from goalstate.errors import InputError
from goalstate.values import FilePath


def has_content(path: FilePath) -> bool:
    """Whether replacing it would destroy something."""
    file = Path(path).expanduser()
    return os.path.exists(file) and (not file.is_file() or file.stat().st_size > 0)


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """What was there stays until the new file is complete and on disk."""
    file = Path(path).expanduser().resolve()
    draft = file.with_name(f".goalstate-{os.urandom(8).hex()}.part")
    with naming_errors("write", path):
        try:
            with draft.open("xb") as opened:
                if file.exists():
                    draft.chmod(file.stat().st_mode)
                yield opened
                opened.flush()
                os.fsync(opened.fileno())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def naming_errors(verb: str, path: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {verb} {os.fspath(path)}: {error.strerror or error}") from None
