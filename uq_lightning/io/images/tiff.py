"""TIFF through tifffile: Pillow scrambles separate planes, and refuses many deep layouts and odd tags."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag

from uq_lightning.core.errors import InputError
from uq_lightning.io.images.samples import (
    DAMAGED,
    NO_RANGE,
    SEVERAL_FRAMES,
    from_samples,
    require_few_pixels,
    require_whole_numbers,
)

if TYPE_CHECKING:
    from tifffile import TiffPage

TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_tiff(path: Path, bits: int | None) -> Image.Image | None:
    """Decode a TIFF to 8 bits. None leaves it to Pillow: fewer than 8 bits, or colours to convert, such as Lab."""
    from tifffile import PHOTOMETRIC, SAMPLEFORMAT, TiffFile

    with TiffFile(path) as file:
        page = file.pages.first
        require_whole_numbers(page.photometric, page.compression, page.planarconfig, page.samplesperpixel)
        if (mode := _mode(page)) is None:
            return None
        require_few_pixels(page.imagewidth, page.imagelength)
        if page.bitspersample > 16 or page.sampleformat != SAMPLEFORMAT.UINT:
            raise InputError(NO_RANGE)
        widths = [other.aspage().imagewidth for other in file.pages[1:]]
        require_whole_numbers(page.imagedepth, *widths, *page.dataoffsets, *page.databytecounts)
        if page.imagedepth > 1 or any(width >= page.imagewidth for width in widths):  # smaller pages are previews
            raise InputError(SEVERAL_FRAMES)
        if not all(page.shaped) or not 0 < len(page.dataoffsets) == len(page.databytecounts):
            raise InputError(DAMAGED)
        ends = np.add(list(page.dataoffsets), list(page.databytecounts))
        if not all(page.databytecounts) or (not page.is_contiguous and ends.max() > file.filehandle.size):
            raise InputError("it is cut short")  # the decoders would fill in the rest
        samples = page.asarray(squeeze=False, maxworkers=1)  # [planes, 1, H, W, channels], with one plane or channel
        if samples.shape != page.shaped:
            raise InputError(DAMAGED)
        samples = np.moveaxis(samples[:, 0], 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        if page.photometric == PHOTOMETRIC.PALETTE:
            palette = np.transpose(page.tags[Tag.ColorMap].value)
            if palette.ndim != 2 or palette.dtype.kind not in "iu" or samples.max() >= len(palette):
                raise InputError(DAMAGED)
            image = from_samples(palette[samples[..., 0]], 16, None)
        else:
            image = from_samples(samples, page.bitspersample, bits, mode).convert(mode.upper())
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            grey, *alpha = image.split()
            image = Image.merge(image.mode, [ImageOps.invert(grey), *alpha])
        if isinstance(orientation := page.tags.valueof(Tag.Orientation), int) and orientation:
            image.getexif()[Tag.Orientation] = orientation
        else:
            image.info["xmp"] = page.tags.valueof(Tag.XMLPacket)  # which may hold it instead
        return image


def _mode(page: "TiffPage") -> str | None:
    """Pillow's name for the channels that tifffile decodes."""
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

    modes: dict[int, str] = {
        PHOTOMETRIC.MINISWHITE: "L",
        PHOTOMETRIC.MINISBLACK: "L",
        PHOTOMETRIC.RGB: "RGB",
        PHOTOMETRIC.SEPARATED: "CMYK",
    }
    if page.samplesperpixel == 1:
        modes[PHOTOMETRIC.PALETTE] = "P"
    if page.compression == COMPRESSION.JPEG and page.planarconfig == PLANARCONFIG.CONTIG:
        modes[PHOTOMETRIC.YCBCR] = "RGB"
    mode, depth = modes.get(page.photometric), page.bitspersample
    if mode is None or not isinstance(depth, int) or depth < 8 or page.compression == COMPRESSION.OJPEG:
        return None
    extra = np.ravel(page.extrasamples)[0] if np.size(page.extrasamples) else EXTRASAMPLE.UNASSALPHA
    if page.samplesperpixel == len(mode) or mode == "CMYK" or (mode == "RGB" and extra == EXTRASAMPLE.UNSPECIFIED):
        return mode
    if extra == EXTRASAMPLE.UNSPECIFIED:
        raise InputError(f"it has {page.samplesperpixel} grey channels; save it as grey or RGB")
    return mode + ("a" if extra == EXTRASAMPLE.ASSOCALPHA else "A")
