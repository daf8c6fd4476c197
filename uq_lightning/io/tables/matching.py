"""Finding the image file that a table's row names."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from uq_lightning.io.images.pictures import SUFFIXES
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.names import composed


class ImageIndex:
    """Image files by name. A name may omit the extension and omit or add leading folders, but must fit the path.

    Args:
        find: Lists the images, as `find_images` does. It is called late, so that a bad table is refused at once.
    """

    def __init__(self, folder: Path, find: Callable[[], dict[str, str]]) -> None:
        self.folder, self._find = folder, find
        self._top = _folded(folder.resolve().name)
        self._tops = {self._top, _folded(folder.absolute().name)}  # a link has a name of its own

    @cached_property
    def found(self) -> dict[str, str]:
        return self._find()

    def matches(self, name: str) -> list[str]:
        """The paths of the files that fit a name."""
        if name in self.found:
            return [self.found[name]]
        parts = _folded(name).removeprefix("./").split("/")
        endings = ["/".join(parts)]
        endings += ["/".join([self._top, *parts[at + 1 :]]) for at, part in enumerate(parts[:-1]) if part in self._tops]
        for ending in endings:
            if ending in self._endings:
                return self._endings[ending]
        return self._through_links(name) or self._numbered.get(_without_leading_zeros(endings[-1]), [])

    def with_files(self, rows: Cells) -> Cells:
        """Add the column `item`, with the file that each `id` names. Missing and ambiguous names are refused."""
        files = list(map(self.matches, rows["id"]))
        rows.refuse((not paths for paths in files), "id", f"images that are not in {self.folder}")
        cause = "names that match several files (add the folder or the extension, or set data.folders)"
        rows.refuse((len(paths) > 1 for paths in files), "id", cause)
        return rows.assign(item=(paths[0] for paths in files))

    def _through_links(self, name: str) -> list[str]:
        parent, _, last = name.replace("\\", "/").rpartition("/")
        if not parent or "\0" in parent:
            return []
        real, namesakes = os.path.realpath(self.folder / parent), self._endings.get(_folded(last), [])
        return [path for path in namesakes if os.path.realpath(Path(path).parent) == real]

    @cached_property
    def _endings(self) -> dict[str, list[str]]:
        endings = defaultdict(list)
        for relative, path in self.found.items():
            parts = [self._top, *_folded(relative).split("/")]
            for start in range(len(parts)):
                for ending in _spellings("/".join(parts[start:])):
                    endings[ending].append(path)
        return endings

    @cached_property
    def _numbered(self) -> dict[str, list[str]]:
        numbered: dict[str, list[str]] = defaultdict(list)
        for ending, paths in self._endings.items():
            numbered[_without_leading_zeros(ending)] += paths
        return numbered


def _spellings(ending: str) -> list[str]:
    """A path with and without its extension. The last part of a DICOM UID is no extension."""
    return [ending, ending.rpartition(".")[0]] if ending.endswith(SUFFIXES) else [ending]


def _folded(name: str) -> str:
    return composed(name).replace("\\", "/").casefold()


def _without_leading_zeros(name: str) -> str:
    """Normalise a numeric file name: a spreadsheet turns 0007 into 7, and pandas into 7.0."""
    return re.sub(r"(?<![^/])0*(\d+)(?:\.0)?(?=(?:\.[a-z]\w*)?$)", r"\1", name)
