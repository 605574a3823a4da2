"""Random digits for salts and ids.

They are fetched in bulk: each call to the system lets go of the GIL, which costs a switch of
threads when many write at once.
"""

import os

_unused: list[str] = []


def random_hex() -> str:
    """128 bits."""
    while True:
        try:
            return _unused.pop()
        except IndexError:
            _unused.extend(os.urandom(4096).hex(" ", 16).split())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unused.clear)
