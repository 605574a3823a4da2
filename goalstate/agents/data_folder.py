"""Which files of a folder belong to a turn's datasets."""

import os
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path

from attrs import frozen

from goalstate.errors import InputError
from goalstate.values import FilePath

_NUMBER = re.compile(r"\d+")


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
            real.is_relative_to(entry) and not _is_hidden(real, entry) for entry in self.allowed
        )


class DataFolder:
    """A folder that is one dataset, or that holds a subfolder or files for each of several."""

    def __init__(self, path: FilePath, *, batch: bool) -> None:
        given = Path(os.path.abspath(os.path.expanduser(path)))
        self._root = Path(os.path.realpath(os.path.expanduser(path)))
        if not os.fspath(path) or not self._root.is_dir():
            raise InputError(f"data: {os.fspath(path)!r} is not a folder")
        self._names = {given.name, self._root.name}
        self._batch = batch
        self._owner: dict[Path, str] = {}  # the one dataset that was given the whole folder

    def files_of(self, datasets: Iterable[str]) -> DatasetFiles:
        wanted = [*dict.fromkeys(datasets)]
        alone = len(wanted) == 1 and not self._batch
        own = [path for dataset in wanted for path in self._paths_of(dataset, alone)]
        allowed = tuple(dict.fromkeys(own)) or (self._root,)
        is_one_folder = len(allowed) == 1 and allowed[0].is_dir()
        return DatasetFiles(allowed[0] if is_one_folder else self._root, allowed)

    def _paths_of(self, dataset: str, alone: bool) -> list[Path]:
        root, named = self._root, self._root / dataset
        is_inside = self._is_really_inside(named)
        if is_inside and os.path.isdir(named):
            return [named]
        if dataset in self._names:
            return [root]
        if is_inside and os.path.isdir(named.parent):
            by_name = _files_by_name(named.parent, named.parent.stat().st_mtime_ns)
            if named.name in by_name:
                return by_name[named.name]
        rival = self._another_datasets(dataset) if alone else None
        if alone and not rival and self._owner.setdefault(root, dataset) == dataset:
            return [root]
        doubt = f", and {rival!r} there may be another dataset's" if rival else ""
        raise InputError(
            f"data: {root} has no files for dataset {dataset!r}{doubt}. Check the id. Its files "
            f"are those in a folder of that name, or those named {dataset}.csv and so on"
        )

    def _is_really_inside(self, path: Path) -> bool:
        """An id may hold `..`, start with `/` or be `.git`; a link may lead to another dataset."""
        is_under = self._root in path.parents and Path(os.path.realpath(path)) == path
        return is_under and not _is_hidden(path, self._root)

    def _another_datasets(self, dataset: str) -> str | None:
        """The name of any subfolder, or of a file that is named much as the dataset is."""
        entries = sorted(self._root.glob("[!.]*"))
        folders = [entry.name for entry in entries if entry.is_dir()]
        shape = _shape(dataset)
        files = {_shape(entry.name.partition(".")[0]): entry.name for entry in entries}
        # flight.log does not look like a sibling of flight-7, as flight-8.log does.
        alike = get_close_matches(
            shape, [each for each in files if ("0" in each) == ("0" in shape)]
        )
        nearest = [*get_close_matches(dataset, folders), *folders, *map(files.get, alike)]
        return next(iter(nearest), None)


def _shape(name: str) -> str:
    return _NUMBER.sub("0", name.casefold())


def _is_hidden(path: Path, under: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(under).parts)


@lru_cache(maxsize=16)  # a batch would otherwise list the whole folder for each of its files
def _files_by_name(folder: Path, changed_at: int) -> dict[str, list[Path]]:
    """A folder's files, each under its name with and without its extension."""
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("[!.]*")):
        for name in {path.name, path.stem} if path.is_file() and not path.is_symlink() else ():
            found.setdefault(name, []).append(path)
    return found
