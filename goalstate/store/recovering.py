"""Ending what was left pending."""

from goalstate.store.base import StoreBase


class Recovering(StoreBase):
    pass
