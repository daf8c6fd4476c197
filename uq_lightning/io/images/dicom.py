"""Reading a DICOM file as a viewer first shows it. A display tag that is blank or unusable counts as absent."""

import re
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError
from uq_lightning.io.images.samples import DAMAGED, require_few_pixels, require_whole_numbers

if TYPE_CHECKING:
    from pydicom import Dataset

# Without a preamble, a file begins with an early tag of group 2 or 8, and then that tag's type or its short length.
_FIRST_TAG = re.compile(rb"(?s)(?:[\x02\x08]\0[\0-\x20]\0|\0\x08\0[\0-\x20])(?:[A-Z]{2}|.\0\0\0)")


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM, by its first bytes: scanners often give their files no extension."""
    with path.open("rb") as file:
        return starts_dicom(file.read(132))


def starts_dicom(start: bytes) -> bool:
    """Whether these 132 bytes begin a DICOM file."""
    return start[128:] == b"DICM" or bool(_FIRST_TAG.match(start.removeprefix(b"DICM")))


def read_dicom(path: Path) -> Image.Image:
    """Decode a DICOM file of one frame to an 8-bit image."""
    try:
        import pydicom  # noqa: F401
    except ImportError as error:
        raise InputError("DICOM needs `pip install 'uq-lightning[dicom]'`") from error
    data = read_dataset(path)
    if "PixelData" not in data:
        raise InputError("it is cut short, or holds no image")
    if (frames := int(_number(data, "NumberOfFrames") or 1)) > 1:
        raise InputError(f"it holds {frames} frames; save the one that you mean")
    require_few_pixels(data.Columns, data.Rows)
    data.NumberOfFrames = 1
    return Image.fromarray((255 * _displayed(data, _pixels(data))).round().clip(0, 255).astype(np.uint8))


def read_dataset(path: Path) -> "Dataset":
    """Parse a DICOM file's attributes. Large pixel data is read only when it is used."""
    from pydicom import dcmread, uid

    with path.open("rb") as file:
        start = file.read(132)
    if start.startswith(b"DICM") and not start.endswith(b"DICM"):  # the mark, with no preamble before it
        data = dcmread(BytesIO(path.read_bytes()[4:]), force=True)
    else:
        data = dcmread(path, defer_size="1 MB", force=True)
    if not data.file_meta.get("TransferSyntaxUID"):  # such a file is older than compression
        implicit, little = data.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return data


def _pixels(data: "Dataset") -> np.ndarray:
    try:
        return data.pixel_array
    except RuntimeError as error:  # no decoder is installed, or each one failed
        raise InputError(
            f"its pixels ({data.file_meta.TransferSyntaxUID.name}) are damaged, or need "
            "`pip install 'uq-lightning[dicom-codecs]'`"
        ) from error


def _displayed(data: "Dataset", pixels: np.ndarray) -> np.ndarray:
    require_whole_numbers(data.BitsStored, data.SamplesPerPixel, data.PixelRepresentation)
    if pixels.shape[:2] != (data.Rows, data.Columns) or pixels.ndim != 2 + (data.SamplesPerPixel == 3):
        raise InputError("it holds more pixels than its header says")
    count = 2**data.BitsStored
    if data.SamplesPerPixel == 3:  # pydicom has turned YBR into RGB
        return pixels.astype(np.float32) / (count - 1)
    if data.BitsStored > 16:
        raise InputError(f"its {data.BitsStored}-bit pixels have no usual range")
    if data.PhotometricInterpretation == "PALETTE COLOR":
        return _colours(data, pixels)
    # An enhanced file keeps its rescaling and its window in groups.
    for group in (*_items(data, "SharedFunctionalGroupsSequence"), *_items(data, "PerFrameFunctionalGroupsSequence")):
        for item in (*_items(group, "PixelValueTransformationSequence"), *_items(group, "FrameVOILUTSequence")):
            data.update(item)
    # Each possible level is worked out once, and the pixels look theirs up.
    levels = np.arange(count) - data.PixelRepresentation * count // 2
    positions, values = pixels - levels[0], _rescaled(data, levels)
    if positions.min() < 0 or positions.max() >= count:
        raise InputError(f"its pixels do not fit the {data.BitsStored} bits that its header gives them")
    greys, padding = _windowed(data, values), np.zeros(count, bool)
    if greys is None:
        span = values[[0, -1]]
        if data.BitsStored > 8:  # deep pixels seldom fill their range, and would be a flat grey on it
            padding = _padding(data, levels)
            used = np.flatnonzero((np.bincount(positions.ravel(), minlength=count) > 0) & ~padding)
            span = values[used[[0, -1]]] if len(used) else span
        greys = (values - span.min()) / (np.ptp(span) or 1)
    greys = greys.astype(np.float32)
    if data.PhotometricInterpretation == "MONOCHROME1" or data.get("PresentationLUTShape") == "INVERSE":
        greys = 1 - greys
    return np.where(padding, 0, greys)[positions]


def _colours(data: "Dataset", pixels: np.ndarray) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    descriptor = data.RedPaletteColorLookupTableDescriptor
    _require_descriptor(descriptor)
    if "RedPaletteColorLookupTableData" in data:
        tables = (data[f"{colour}PaletteColorLookupTableData"].value for colour in ("Red", "Green", "Blue"))
        colours = np.dstack([_looked_up(data, pixels, descriptor, table) for table in tables])
    else:  # a segmented palette
        colours = apply_color_lut(pixels, data)[..., :3]
    # Some scanners keep 8-bit entries in 16-bit words.
    shallow = descriptor[2] == 8 and colours.max() < 256
    return colours.astype(np.float32) / (255 if shallow else np.iinfo(colours.dtype).max)


def _rescaled(data: "Dataset", levels: np.ndarray) -> np.ndarray:
    if table := _table(data, "ModalityLUTSequence"):
        return _looked_up(data, levels, table.LUTDescriptor, table.LUTData).astype(np.float64)
    return levels * (_number(data, "RescaleSlope") or 1.0) + (_number(data, "RescaleIntercept") or 0.0)


def _windowed(data: "Dataset", values: np.ndarray) -> np.ndarray | None:
    """Map values to [0, 1] by the file's first VOI lookup table or window. None if it has neither."""
    from pydicom import Dataset
    from pydicom.pixels import apply_windowing

    if table := _table(data, "VOILUTSequence"):
        return _looked_up(data, values.round(), table.LUTDescriptor, table.LUTData) / (2 ** table.LUTDescriptor[2] - 1)
    centre, width, function = _number(data, "WindowCenter"), _number(data, "WindowWidth"), data.get("VOILUTFunction")
    function = str(function).upper() if str(function).upper() in ("LINEAR_EXACT", "SIGMOID") else "LINEAR"
    if centre is None or width is None or width <= 0 or (width < 1 and function == "LINEAR"):
        return None
    window = Dataset()  # pydicom windows into the range of the stored bits, and one bit's is [0, 1]
    window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 1, 0
    window.WindowCenter, window.WindowWidth, window.VOILUTFunction = centre, width, function
    with np.errstate(over="ignore"):
        return apply_windowing(values, window)


def _padding(data: "Dataset", levels: np.ndarray) -> np.ndarray:
    """Mark the levels that DICOM's pixel padding reserves for what lies outside the image."""
    ends = [_number(data, name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Scanners write a signed value as unsigned, and the other way round.
    stored = np.array([int(end) % 2**16 for end in ends if end is not None]).astype(
        "i2" if data.PixelRepresentation else "u2"
    )
    return (levels >= stored.min()) & (levels <= stored.max()) if len(stored) else np.zeros(len(levels), bool)


def _looked_up(data: "Dataset", values: np.ndarray, descriptor: list[int], table: bytes | list[int]) -> np.ndarray:
    """Apply a lookup table. pydicom ignores a palette's byte order, refuses 12 bits, and wraps long 8-bit tables."""
    _require_descriptor(descriptor)
    count, first = descriptor[0] or 2**16, descriptor[1]
    if isinstance(table, bytes):
        order = "<u2" if data.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        entries = np.frombuffer(table, order, len(table) // 2)
    else:
        require_whole_numbers(*np.ravel(table))
        entries = np.ravel(table).astype(np.uint16)
    if len(entries) == (count + 1) // 2 < count:  # two entries of 8 bits in each word
        entries = entries.astype("<u2").view(np.uint8)
    places = (values.astype(np.int64) - first).clip(0, count - 1)
    if count < 0 or places.max() >= len(entries):
        raise InputError("its lookup table is cut short")
    return entries[places]


def _require_descriptor(descriptor: list[int]) -> None:
    """Refuse a lookup table's descriptor unless it gives a length, a first value, and the bits of an entry."""
    require_whole_numbers(*np.ravel(descriptor))
    if np.size(descriptor) < 3 or not 0 < descriptor[2] <= 32:
        raise InputError(DAMAGED)


def _table(data: "Dataset", sequence: str) -> "Dataset | None":
    for item in _items(data, sequence)[:1]:
        if item.get("LUTDescriptor") and item.get("LUTData"):
            return item
    return None


def _items(data: "Dataset", sequence: str) -> list["Dataset"]:
    from pydicom import Sequence

    return list(items) if isinstance(items := data.get(sequence), Sequence) else []


def _number(data: "Dataset", name: str) -> float | None:
    """A tag's first number. It is parsed here, because scanners write decimal commas and pydicom refuses them."""
    element = data.get_item(name)
    if element is None or element.value is None:
        return None
    if name.startswith("PixelPadding"):
        value = data[name].value
    elif isinstance(element.value, bytes):
        value = element.value.split(b"\\")[0].replace(b",", b".").strip(b" \0")
    else:
        value = next(iter(np.ravel(element.value)), None)
    try:
        return float(value) if np.isfinite(float(value)) else None
    except (TypeError, ValueError):
        return None
