"""The Merkle tree of RFC 9162, section 2.1. Pure: it sees only hashes and sizes.

A node (level, number) is the root of the 2**level leaves that start at number * 2**level. It never
changes once they are all there, so a tree grows by adding nodes, and every root and proof of every
earlier size can be made from them.
"""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from typing import TypeAlias

Node: TypeAlias = tuple[int, int, bytes]
ReadNode: TypeAlias = Callable[[int, int], bytes]


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """The right edge of a tree: all that is needed to add leaves and to know the root."""

    def __init__(self, size: int = 0, peaks: Sequence[bytes] = ()) -> None:
        self.size = size
        self._peaks = list(peaks)

    @classmethod
    def of(cls, read: ReadNode, start: int, end: int) -> "Frontier":
        """Of the subtree over the leaves from `start` up to `end`."""
        size, peaks = end - start, []
        while start < end:
            level = (end - start).bit_length() - 1
            peaks.append(read(level, start >> level))
            start += 1 << level
        return cls(size, peaks)

    def add(self, leaf: bytes) -> list[Node]:
        """Returns the nodes that this leaf completes, itself first."""
        level, number, node = 0, self.size, leaf
        nodes = [(level, number, node)]
        while number & 1:
            level, number, node = level + 1, number >> 1, node_hash(self._peaks.pop(), node)
            nodes.append((level, number, node))
        self._peaks.append(node)
        self.size += 1
        return nodes

    @property
    def root(self) -> bytes:
        *peaks, root = self._peaks or [sha256().digest()]
        for peak in reversed(peaks):
            root = node_hash(peak, root)
        return root


def inclusion_proof(read: ReadNode, index: int, size: int) -> list[bytes]:
    return [Frontier.of(read, *span).root for span in _siblings(index, size)][::-1]


def proves_inclusion(
    proof: Sequence[bytes], leaf: bytes, index: int, size: int, root: bytes
) -> bool:
    spans = [*_siblings(index, size)][::-1]
    if not 0 <= index < size or len(proof) != len(spans) or not _are_hashes(leaf, *proof):
        return False
    for sibling, (start, _) in zip(proof, spans, strict=True):
        leaf = node_hash(sibling, leaf) if start < index else node_hash(leaf, sibling)
    return leaf == root


def consistency_proof(read: ReadNode, old_size: int, size: int) -> list[bytes]:
    shared, spans = _fork(old_size, size)
    # A verifier already has the shared subtree when that is the whole of the old tree.
    return [Frontier.of(read, *span).root for span in ([shared, *spans] if shared[0] else spans)]


def proves_consistency(
    proof: Sequence[bytes], old_size: int, old_root: bytes, size: int, root: bytes
) -> bool:
    """Whether the tree holds the old one's leaves as its first. The old one is not empty."""
    if not 0 < old_size <= size:
        return False
    shared, spans = _fork(old_size, size)
    hashes = list(proof) if shared[0] else [old_root, *proof]
    if len(hashes) != len(spans) + 1 or not _are_hashes(*proof):
        return False
    old = new = hashes[0]
    for sibling, (start, _) in zip(hashes[1:], spans, strict=True):
        if start < old_size:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
    return (old, new) == (old_root, root)


def _siblings(index: int, size: int) -> Iterator[tuple[int, int]]:
    """The spans of leaves beside the path from the root down to a leaf."""
    start, end = 0, size
    while end - start > 1:
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        if index < middle:
            yield middle, end
            end = middle
        else:
            yield start, middle
            start = middle


def _fork(old_size: int, size: int) -> tuple[tuple[int, int], list[tuple[int, int]]]:
    """The last subtree that the two trees share, and the spans beside its path up to the root."""
    start, end, spans = 0, size, []
    for span in _siblings(old_size - 1, size):
        if end == old_size:
            break
        start, end = (span[1], end) if span[0] == start else (start, span[0])
        spans.append(span)
    return (start, end), spans[::-1]


def _are_hashes(*values: bytes) -> bool:
    return all(len(value) == 32 for value in values)
