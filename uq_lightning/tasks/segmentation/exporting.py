"""A segmentation's part of `model.json` and of the model card."""

from uq_lightning.tasks.exporting import Column, Export, Writers, attributes
from uq_lightning.tasks.segmentation.exported import image_columns
from uq_lightning.tasks.segmentation.steps import OuterMasks, PixelTemperature

_TOLERANCE = 5e-3  # rounding may tip a pixel at an edge, and a small picture has few
_WRITERS: Writers = {
    PixelTemperature: lambda step: {"temperature": step.temperature or 1.0},
    OuterMasks: lambda step: {"outer_masks": attributes(step, "threshold", "chosen")},
}
_COLUMNS = (
    Column("`expected_dice`, `uncertainty`", "The Dice that its mask is expected to have, and 1 less that."),
    Column(
        "`area_…`",
        "Each class's share of the picture. The mask itself is in `OUT_masks/`, and "
        "each pixel's entropy in `OUT_uncertainty/`.",
    ),
    Column("`outer_area`", "The share that is in its outer mask, in `OUT_outer_masks/`.", "outer_masks"),
)


def export(names: tuple[str, ...], values: tuple[int, ...], first_object: int) -> Export:
    own = {"values": list(values), "first_object": first_object}
    return Export(
        "segmentation",
        image_columns,
        _WRITERS,
        "a mask of these classes",
        _COLUMNS,
        names,
        names,
        settings=own,
        tolerance=_TOLERANCE,
    )
