"""Masks that are given as shapes, in the JSON of COCO and of LabelMe."""

import base64
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from uq_lightning.core.errors import InputError
from uq_lightning.io.images.samples import require_few_pixels

_LINE_WIDTH, _POINT_RADIUS = 10, 5  # as LabelMe's own export draws them


@dataclass(frozen=True)
class Drawing:
    """One image's annotated shapes from back to front, each as its class and a function to its pixels `[H, W]`."""

    name: str
    size: tuple[int, int]
    shapes: Sequence[tuple[str, Callable[[], np.ndarray]]]

    def painted(self, value_of: Callable[[str], int], ground: int) -> np.ndarray:
        """Rasterise the shapes. Each pixel has the value of its foremost shape's class, or else `ground`."""
        mask = np.full(self.size, ground, np.int32)
        with _reading(self.name, "a mask"):
            for label, pixels in self.shapes:
                mask[pixels() > 0] = value_of(label)
        return mask


def read_coco(path: Path) -> dict[str, Drawing]:
    """Each image's shapes, by its `file_name`. COCO has no order of depth, so the smaller of two is in front."""
    try:
        from pycocotools import mask as rle
    except ImportError as error:
        raise InputError("COCO's JSON needs `pip install 'uq-lightning[coco]'`.") from error
    with _reading(path, "COCO's JSON"):
        whole = json.loads(path.read_bytes())
        if "shapes" in whole:
            raise ValueError("it is LabelMe's, of one image. Set data.masks to its folder")
        sizes = {image["id"]: _size(image["height"], image["width"]) for image in whole["images"]}
        names = {category["id"]: str(category["name"]) for category in whole["categories"]}
        shapes = defaultdict(list)
        for each in whole["annotations"]:
            if each["image_id"] not in sizes or each["category_id"] not in names:
                raise ValueError(f"the annotation {each.get('id')} is of an image or a category that it does not list")
            shapes[each["image_id"]].append((names[each["category_id"]], _runs(rle, each, *sizes[each["image_id"]])))
        drawings = {}
        for image in whole["images"]:
            ordered = sorted(shapes[image["id"]], key=lambda shape: -int(rle.area(shape[1])))
            drawn = [(name, partial(rle.decode, runs)) for name, runs in ordered]
            drawings[image["file_name"]] = Drawing(f"{image['file_name']} in {path}", sizes[image["id"]], drawn)
        if not len(drawings) == len(sizes) == len(whole["images"]):
            raise ValueError("two of its images have one id or one file_name")
    return drawings


def _runs(rle: Any, annotation: dict[str, Any], height: int, width: int) -> dict[str, Any]:
    """Convert an annotation to compressed run lengths (RLE). It is validated here, since pycocotools checks nothing."""
    given, name = annotation.get("segmentation"), f"the annotation {annotation.get('id')}"
    if isinstance(given, dict):
        counts = given["counts"]
        if given["size"] == [height, width]:
            if isinstance(counts, list) and sum(counts) == height * width:
                return rle.frPyObjects(given, height, width)
            # Past the end of runs that are cut short, it decodes whatever was in the memory.
            if isinstance(counts, str) and counts.encode().startswith(rle.encode(rle.decode(given))["counts"]):
                return given
        raise ValueError(f"the run lengths of {name} are not of its image's size")
    if not (polygons := [polygon for polygon in given or () if len(polygon) >= 6]):
        raise ValueError(f"{name} has no polygon and no run lengths, and a box is no mask")
    if not all(np.abs(polygon).max() <= 10 * max(height, width) for polygon in polygons):
        raise ValueError(f"{name} lies far outside its image")
    return rle.merge(rle.frPyObjects(polygons, height, width))


def read_labelme(path: Path) -> Drawing:
    """Read one image's shapes. A later one covers an earlier one, as in LabelMe, whose package would bring Qt."""
    with _reading(path, "LabelMe's JSON"):
        whole = json.loads(path.read_bytes())
        size = _size(whole["imageHeight"], whole["imageWidth"])
        return Drawing(str(path), size, [(str(each["label"]), partial(_shape, each, size)) for each in whole["shapes"]])


def _shape(shape: dict[str, Any], size: tuple[int, int]) -> np.ndarray:
    canvas = Image.new("L", size[::-1])
    pen, points = ImageDraw.Draw(canvas), [(x, y) for x, y in shape["points"]]
    match kind := shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle":
            pen.polygon(points, fill=1, outline=1)
        case "rectangle":
            pen.rectangle([*np.min(points, 0).tolist(), *np.max(points, 0).tolist()], fill=1)
        case "circle" | "point":
            pen.circle(points[0], math.dist(*points) if kind == "circle" else _POINT_RADIUS, fill=1)
        case "line" | "linestrip":
            pen.line(points, fill=1, width=_LINE_WIDTH)
        case "mask":  # a PNG of the box that begins at its first point
            patch = Image.open(BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
            canvas.paste(patch.convert("L"), (int(points[0][0]), int(points[0][1])))
        case _:
            raise ValueError(f"a shape of the type {kind!r} has no area")
    return np.asarray(canvas)


def _size(height: int, width: int) -> tuple[int, int]:
    require_few_pixels(width, height)
    return height, width


@contextmanager
def _reading(name: object, kind: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, OSError, OverflowError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name} cannot be read as {kind}: {cause}.") from error
