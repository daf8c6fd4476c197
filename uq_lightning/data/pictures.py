"""From an image file to an upright RGB picture."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from uq_lightning.data.dicom import is_dicom, read_dicom
from uq_lightning.errors import InputError

MOST_PIXELS = 178_956_970  # where Pillow refuses its own formats

# HEIC is not read. It is listed so that such a file is reported, and not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".pgm", ".ppm"),
    *(".jp2", ".avif", ".dcm", ".dicom", ".heic", ".heif"),
)

# Whatever its name, Pillow would hand a PostScript file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")


def is_picture(folder: str, name: str) -> bool:
    """By its extension; or for a name with none, or one that ends in a number as a UID does, by DICOM's mark."""
    if name.startswith(".") or name.upper() == "DICOMDIR":
        return False
    if name.lower().endswith(SUFFIXES):
        return True
    path = Path(folder, name)
    return (not path.suffix or path.suffix[1:].isdigit()) and path.is_file() and is_dicom(path)


def open_picture(path: Path, least_side: int) -> Image.Image:
    """A JPEG is decoded at a half, a quarter or an eighth of its size if that leaves `least_side`, which is faster."""
    if is_dicom(path):
        return read_dicom(path, MOST_PIXELS)
    try:
        # Not by its name: Pillow would map the file into memory, which scrambles a plain TIFF that is on its side.
        with path.open("rb") as file:
            picture = Image.open(file, formats=_FORMATS)
            _require_one_frame(picture)
            picture.draft(None, (least_side, least_side))
            picture.load()
    except UnidentifiedImageError as error:
        raise InputError("it is damaged, or in a format that is not read; save it as PNG or JPEG") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"it has more than {MOST_PIXELS:,} pixels") from error
    return picture


def _require_one_frame(picture: Image.Image) -> None:
    """A camera's JPEG or TIFF may hold smaller previews after its picture."""
    if picture.format != "MPO" and getattr(picture, "is_animated", False):
        width = picture.width
        for frame in range(1, picture.n_frames):  # type: ignore[attr-defined]
            picture.seek(frame)
            if picture.width >= width:
                raise InputError("it holds several frames; save the one that you mean")
        picture.seek(0)


def upright_rgb(picture: Image.Image) -> Image.Image:
    """Turned as its EXIF says, in 8 bits, and on black where it is transparent."""
    picture.load()  # which turns a TIFF
    tags, format = getattr(picture, "tag_v2", {}), picture.format
    if picture.getexif().get(Tag.Orientation, 1) != 1:
        picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16") or (picture.mode, format) == ("I", "PPM"):
        # Pillow's own conversion clips at 255. At this depth it also leaves a TIFF's scale and polarity alone.
        grey = np.asarray(picture).astype(np.float32) * (255 / (2 ** tags.get(Tag.BitsPerSample, [16])[0] - 1))
        grey = 255 - grey if tags.get(Tag.PhotometricInterpretation) == 0 else grey
        picture = Image.fromarray(grey.round().astype(np.uint8))
    elif picture.mode in ("I", "F"):
        raise InputError("its signed or 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
