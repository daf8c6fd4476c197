"""Sources that are folders of image files, with no label file."""

from pathlib import Path

import pandas as pd

from uq_lightning.data.catalogue import SPLIT_NAMES, Catalogue, Source, find_images
from uq_lightning.errors import InputError, listing
from uq_lightning.settings import settings, storable


@storable
@settings
class Folder(Source):
    """`images/<class>/…`, or `images/<split>/<class>/…` where the top folders are named train, val or test."""

    images: Path

    def read(self) -> Catalogue:
        found = find_images(self.images)
        parts = [name.split("/") for name in found]
        tops = {part[0] for part in parts if len(part) > 1}
        splits = {top: SPLIT_NAMES.get(top.strip().casefold()) for top in tops}
        # `train` or `private` can be a class. A split has a train or a test folder that holds only folders.
        shallow = {part[0] for part in parts if len(part) == 2}
        depth = int(any(splits[top] and top.casefold().startswith(("train", "test")) for top in tops - shallow))
        if others := sorted(top for top in tops if depth and not splits[top]):
            raise InputError(
                f"{self.images} holds splits beside other folders: {listing(others)}. Rename or move those."
            )
        if not depth and {"train", "test"} <= set(splits.values()):
            raise InputError(f"The splits in {self.images} need a folder for each class, or else use data=table.")
        if loose := [name for name, part in zip(found, parts, strict=True) if len(part) < depth + 2]:
            raise InputError(
                f"Each image in {self.images} must be inside its class's folder. These are not: {listing(loose)}. "
                "For images with a label file, use data=table."
            )
        rows = pd.DataFrame({"id": list(found), "item": list(found.values()), "label": [p[depth] for p in parts]})
        if depth:
            rows["split"] = [splits[part[0]] for part in parts]
        return Catalogue(rows, notes=["Folders name no patients, so each image is taken to be independent."])


@storable
@settings
class Unlabelled(Source):
    """Every image under a folder, or one image."""

    images: Path

    def read(self) -> Catalogue:
        if not self.images.exists():
            raise InputError(f"{self.images} does not exist.")
        found = {self.images.name: str(self.images)} if self.images.is_file() else find_images(self.images)
        return Catalogue(pd.DataFrame({"id": list(found), "item": list(found.values())}))
