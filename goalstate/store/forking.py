"""Forks."""

from goalstate.store.base import StoreBase


class Forking(StoreBase):
    pass
