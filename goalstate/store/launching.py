"""Starting threads from templates."""

from goalstate.store.base import StoreBase


class Launching(StoreBase):
    pass
