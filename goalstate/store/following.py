"""The change feed."""

from goalstate.store.base import StoreBase


class Following(StoreBase):
    pass
