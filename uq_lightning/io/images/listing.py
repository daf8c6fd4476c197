"""Finding the image files under a folder."""

import os
from collections import deque
from pathlib import Path

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.images.pictures import SUFFIXES, is_image

# What operating systems and archivers keep among a user's files. Some cannot be opened.
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")


def find_images(folder: Path, warnings: list[str] | None = None, others: list[str] | None = None) -> dict[str, str]:
    """List the images under a folder as `images_under` does, and refuse a folder that has none."""
    if not (found := images_under(folder, warnings, others)):
        raise InputError(f"There are no images in {folder}. These endings count: {' '.join(SUFFIXES)}.")
    return found


def images_under(folder: Path, warnings: list[str] | None = None, others: list[str] | None = None) -> dict[str, str]:
    """The paths of the images under a folder, by their relative path, in order. Hidden files are left out.

    Links are followed, and each folder is read once: under its own name if it has one here. Repeats are reported
    in `warnings`, and the relative paths of the files that are no images are appended to `others`.
    """
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist.")
    found, again, pending = {}, [], deque([folder])
    seen = set(folder.resolve().parents)  # a link upwards is a loop too
    while pending:
        parent = pending.popleft()
        prefix = "".join(f"{part}/" for part in parent.relative_to(folder).parts)
        if (real := parent.resolve()) in seen:
            again.append(prefix)
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(parent), key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(f"The folder {parent} cannot be opened: {error.strerror}.") from error
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.appendleft(parent / entry.name)
            elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112 - Path raises where it may not look
                pending.append(parent / entry.name)
            elif is_image(str(parent), entry.name):
                found[prefix + entry.name] = f"{parent}{os.sep}{entry.name}"
            elif others is not None:
                others.append(prefix + entry.name)
    if again and warnings is not None:
        warnings.append(f"These links lead back to folders that are read already, and were left out: {listing(again)}.")
    return dict(sorted(found.items()))
