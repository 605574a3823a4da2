"""Which files of a folder belong to a turn's datasets."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from attrs import frozen

from goalstate.errors import InputError


@frozen
class DatasetFiles:
    """The files at or under `allowed`, named from `base`. Hidden ones, as `.env`, are left out."""

    base: Path
    allowed: tuple[Path, ...]

    def locate(self, name: str) -> Path:
        """The real path of a file. What is outside is refused as if it did not exist."""
        path = Path(os.path.realpath(self.base / name))
        if not self._holds(path):
            raise InputError(f"there is no file {name!r}; list_files shows what there is")
        return path

    def __iter__(self) -> Iterator[Path]:
        for entry in self.allowed:
            if entry.is_file():
                yield entry
            for folder, subfolders, names in os.walk(entry):
                subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
                paths = (Path(folder, name) for name in sorted(names))
                yield from (path for path in paths if self._holds(Path(os.path.realpath(path))))

    def _holds(self, real: Path) -> bool:
        return real.is_file() and any(
            real.is_relative_to(entry)
            and not any(part.startswith(".") for part in real.relative_to(entry).parts)
            for entry in self.allowed
        )


class DataFolder:
    """A folder that is one dataset, or that holds a subfolder or files for each of several."""

    def __init__(self, path: str | os.PathLike[str], *, batch: bool) -> None:
        self._root = Path(os.path.realpath(os.path.expanduser(path)))
        if not os.fspath(path) or not self._root.is_dir():
            raise InputError(f"data: {os.fspath(path)!r} is not a folder")
        self._batch = batch
        self._owner: dict[Path, str] = {}  # the one dataset that was given the whole folder

    def files_of(self, datasets: Iterable[str]) -> DatasetFiles:
        own = [path for dataset in dict.fromkeys(datasets) for path in self._paths_of(dataset)]
        allowed = tuple(dict.fromkeys(own)) or (self._root,)
        is_one_folder = len(allowed) == 1 and allowed[0].is_dir()
        return DatasetFiles(allowed[0] if is_one_folder else self._root, allowed)

    def _paths_of(self, dataset: str) -> list[Path]:
        root, named = self._root, self._root / dataset
        is_inside = self._is_really_inside(named)
        if is_inside and os.path.isdir(named):
            return [named]
        if root.name == dataset or (not self._batch and self._can_be_all_of(dataset)):
            return [root]
        if is_inside and os.path.isdir(named.parent):
            by_name = _files_by_name(named.parent, named.parent.stat().st_mtime_ns)
            if named.name in by_name:
                return by_name[named.name]
        raise InputError(
            f"data: {root} has no files for dataset {dataset!r}. Put them in a subfolder of that "
            f"name, or name them {dataset}.csv and so on; a symbolic link does not count"
        )

    def _is_really_inside(self, path: Path) -> bool:
        """An id may hold `..` or start with `/`, and a link may lead to another dataset."""
        return self._root in path.parents and Path(os.path.realpath(path)) == path

    def _can_be_all_of(self, dataset: str) -> bool:
        entries = [*self._root.glob("[!.]*")]
        holds_datasets = len(entries) > 1 and all(entry.is_dir() for entry in entries)
        holds_datasets |= os.path.isdir(self._root / dataset)  # its own, but by a link or by `..`
        return not holds_datasets and self._owner.setdefault(self._root, dataset) == dataset


@lru_cache(maxsize=16)  # a batch would otherwise list the whole folder for each of its files
def _files_by_name(folder: Path, changed_at: int) -> dict[str, list[Path]]:
    """A folder's files, each under its name with and without its extension."""
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("[!.]*")):
        for name in {path.name, path.stem} if path.is_file() and not path.is_symlink() else ():
            found.setdefault(name, []).append(path)
    return found
