"""Reviews, and questions across the store."""

from goalstate.store.base import StoreBase


class Reviewing(StoreBase):
    pass
