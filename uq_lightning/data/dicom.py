"""A DICOM file as a viewer first shows it."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from uq_lightning.errors import InputError


def is_dicom(path: Path) -> bool:
    """By the mark after the preamble, since scanners often give their files no extension."""
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def read_dicom(path: Path, most_pixels: int) -> Image.Image:
    """One frame, in 8 bits."""
    try:
        import pydicom
    except ImportError as error:
        raise InputError("DICOM needs `pip install 'uq-lightning[dicom]'`") from error
    try:
        data = pydicom.dcmread(path, defer_size="1 MB")
        if "PixelData" not in data:
            raise InputError("it is cut short, or holds no picture")
        if int(data.get("NumberOfFrames") or 1) > 1:
            raise InputError(f"it holds {data.NumberOfFrames} frames; save the one that you mean")
        if data.Rows * data.Columns > most_pixels:
            raise InputError(f"it has more than {most_pixels:,} pixels")
        return Image.fromarray((255 * _shown(data)).round().clip(0, 255).astype(np.uint8))
    except Exception as error:  # a damaged file can fail in any part of pydicom and its decoders
        raise InputError(" ".join(str(error).split())[:300]) from error


def _shown(data: Any) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    pixels, count = data.pixel_array, 2**data.BitsStored
    if data.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(pixels, data)[..., :3]
        # Some scanners keep 8-bit entries in 16-bit words.
        shallow = data.RedPaletteColorLookupTableDescriptor[2] == 8 and colours.max() < 256
        return colours.astype(np.float32) / (255 if shallow else np.iinfo(colours.dtype).max)
    if data.SamplesPerPixel == 3:  # pydicom has turned YBR into RGB
        return pixels.astype(np.float32) / (count - 1)
    if data.BitsStored > 16:
        raise InputError(f"its {data.BitsStored}-bit pixels have no usual range")
    levels = np.arange(count) - data.PixelRepresentation * count // 2
    # Deep pixels seldom fill their range, and would be a flat grey on it.
    span = [pixels.min(), pixels.max()] - levels[0] if data.BitsStored > 8 else [0, -1]
    greys = _greys(data, levels, span).astype(np.float32)
    inverted = data.PhotometricInterpretation == "MONOCHROME1" or data.get("PresentationLUTShape") == "INVERSE"
    return (1 - greys if inverted else greys)[pixels - levels[0]]


def _greys(data: Any, levels: np.ndarray, span: Any) -> np.ndarray:
    """Every possible stored level in [0, 1]: by the file's first table or window, or else between two positions."""
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    # An enhanced file keeps its rescaling and its window in groups.
    for group in (*data.get("SharedFunctionalGroupsSequence", ()), *data.get("PerFrameFunctionalGroupsSequence", ())):
        for item in (*group.get("PixelValueTransformationSequence", ()), *group.get("FrameVOILUTSequence", ())):
            data.update(item)
    values = apply_modality_lut(levels, data).astype(np.float64)
    if data.get("VOILUTSequence"):
        entries, first, bits = data.VOILUTSequence[0].LUTDescriptor
        # Clipped here, because pydicom's own index wraps round past the end of an 8-bit table.
        within = values.round().clip(first, first + (entries or 2**16) - 1).astype(np.int64)
        return apply_voi_lut(within, data) / (2**bits - 1)
    if None not in (data.get("WindowCenter"), data.get("WindowWidth")):
        with np.errstate(over="ignore"):
            windowed = apply_voi_lut(np.r_[-np.inf, np.inf, values], data)
        return (windowed[2:] - windowed[0]) / (windowed[1] - windowed[0])
    return (values - values[span].min()) / (np.ptp(values[span]) or 1)
