"""From an image file to an upright RGB image."""

import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from uq_lightning.core.errors import InputError
from uq_lightning.io.images.dicom import is_dicom, read_dicom, starts_dicom
from uq_lightning.io.images.metadata import exif_transposition, without_metadata
from uq_lightning.io.images.samples import (
    DAMAGED,
    NO_RANGE,
    SEVERAL_FRAMES,
    TOO_LARGE,
    brightened,
    from_samples,
    require_few_pixels,
)
from uq_lightning.io.images.tiff import TIFF_MARKS, read_tiff

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".pgm", ".ppm"),
    *(".jp2", ".avif", ".dcm", ".dicom", ".heic", ".heif"),
)

# Whatever its name, Pillow would hand a PostScript file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_HEIC_MARK = re.compile(rb"(?s).{4}ftyp(?:he[iv].|m[is]f1.{4}(?:.{4})*?he[iv].)")


def is_image(folder: str, name: str) -> bool:
    """Whether a file is an image: by its extension, or by DICOM's mark if that is absent or a number, as in a UID."""
    if name.startswith(".") or name.upper() == "DICOMDIR":
        return False
    if name.lower().endswith(SUFFIXES):
        return True
    path = Path(folder, name)
    try:
        return (not path.suffix or path.suffix[1:].isdigit()) and path.is_file() and is_dicom(path)
    except OSError:
        return True  # it may be one, so it is reported and not passed over


def open_picture(path: Path, least_side: int, bits: int | None = None) -> Image.Image:
    """Decode an image file of any supported format, in 8 bits.

    Args:
        least_side: A JPEG is decoded at a half, a quarter or an eighth of its size if that leaves this, for speed.
        bits: How many of a 16-bit file's bits are in use.
    """
    # Not by its name: Pillow would map the file into memory, which scrambles a plain TIFF that is on its side.
    with path.open("rb") as file:
        start = file.read(132)
        if starts_dicom(start):
            return read_dicom(path)
        if _HEIC_MARK.match(start[:40]):
            return _read_heic(path)
        if start.startswith(TIFF_MARKS) and (image := read_tiff(path, bits)):
            return image
        try:
            return _through_pillow(file, least_side, bits)
        except InputError:
            raise
        except (OSError, RuntimeError, SyntaxError, ValueError):  # as for a long comment or a bad colour profile
            plain, exif = without_metadata(path.read_bytes())
    try:
        return _through_pillow(plain, least_side, bits, exif)
    except UnidentifiedImageError as error:
        raise InputError("it is damaged, or in a format that is not read; save it as PNG or JPEG") from error


def _read_heic(path: Path) -> Image.Image:
    """Decode a HEIC file's primary image, which libheif turns upright."""
    try:
        from pillow_heif import open_heif
    except ImportError as error:
        raise InputError("HEIC needs `pip install 'uq-lightning[heic]'`") from error
    file = open_heif(path)
    require_few_pixels(*file.size)
    if any(other.size[0] >= file.size[0] for number, other in enumerate(file) if number != file.primary_index):
        raise InputError(SEVERAL_FRAMES)
    return Image.frombytes(file.mode, file.size, file.data, "raw", file.mode, file.stride).convert(file.mode.upper())


def _through_pillow(file: BinaryIO, least_side: int, bits: int | None, exif: bytes = b"") -> Image.Image:
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(TOO_LARGE) from error
    _require_one_frame(image)
    image.draft(None, (least_side, least_side))
    deep = _decode_16_bit(image, file, bits)
    image.load()
    if isinstance(image.info.get("transparency"), str):  # a PNG's comment of that name
        del image.info["transparency"]
    if exif:
        image.info["exif"] = exif
    if deep is None:
        return _in_eight_bits(image, None)
    deep.info = {name: value for name, value in image.info.items() if name != "transparency"}
    return deep


def _require_one_frame(image: Image.Image) -> None:
    """Refuse a file of several frames. Smaller ones after the first are a camera's previews, and are allowed."""
    if image.format != "MPO" and getattr(image, "is_animated", False):
        width = image.width
        for frame in range(1, image.n_frames):  # type: ignore[attr-defined]
            image.seek(frame)
            if image.width >= width:
                raise InputError(SEVERAL_FRAMES)
        image.seek(0)


def _decode_16_bit(image: ImageFile.ImageFile, file: BinaryIO, bits: int | None) -> Image.Image | None:
    """Decode what Pillow gets wrong, or give None. It drops colour's lower 8 bits, and blackens JPEG 2000's white."""
    if not (image.format == "JPEG2000" or (bits and image.format in ("PNG", "PPM"))):
        return None
    import imagecodecs

    file.seek(0)
    content = file.read()
    if image.format == "PNG" and content[24] == 16:
        return from_samples(imagecodecs.png_decode(content), 16, bits)
    if image.format == "PPM" and content[: image.tile[0].offset].split()[-1] == b"65535":
        if content[:2] not in (b"P5", b"P6"):
            raise InputError("preprocessing.bits does not apply to pixels written as text; save it as PNG")
        shape = image.height, image.width, len(image.getbands())
        if len(content) < image.tile[0].offset + 2 * np.prod(shape):
            raise InputError("it is cut short")
        return from_samples(
            np.frombuffer(content, ">u2", np.prod(shape), image.tile[0].offset).reshape(shape), 16, bits
        )
    if image.format == "JPEG2000":
        if not (header := re.search(rb"(?s)\xff\x4f\xff\x51.{38}(.)", content)):
            raise InputError(DAMAGED)
        signed, precision = divmod(ord(header[1]), 128)  # of the first channel
        if not signed and 8 <= precision < 16 and (image.mode in ("LA", "RGB", "RGBA") or precision == 15):
            return from_samples(imagecodecs.jpeg2k_decode(content), precision + 1, bits)
    return None


def _in_eight_bits(image: Image.Image, bits: int | None) -> Image.Image:
    """Convert 16-bit grey to 8 bits. Pillow would clip at 255, and ignore a TIFF's scale and polarity."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        tags = getattr(image, "tag_v2", {})
        grey = from_samples(np.asarray(image), tags.get(Tag.BitsPerSample, [16])[0], bits)
        if tags.get(Tag.PhotometricInterpretation) == 0:
            grey = grey.point(lambda level: 255 - level)
        grey.info = {name: value for name, value in image.info.items() if name != "transparency"}
        return grey
    if image.mode in ("I", "F"):
        raise InputError(NO_RANGE)
    return image


def upright_rgb(image: Image.Image, bits: int | None = None) -> Image.Image:
    """Convert to 8-bit RGB, turned as EXIF says. Transparency becomes black, or white under a dark drawing."""
    image.load()  # which turns a TIFF
    turn = exif_transposition(image)
    image = _in_eight_bits(image, bits)
    if turn is not None:
        image = image.transpose(turn)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white" if _is_ink(image) else "black"), image)
    return brightened(image if image.mode == "RGB" else image.convert("RGB"), bits)


def _is_ink(image: Image.Image) -> bool:
    """Whether all that shows of an RGBA image is one dark colour, so that the drawing is in its alpha."""
    alpha = image.getchannel("A")
    lowest, highest = alpha.getextrema()
    if lowest == highest:
        return False
    solid = np.asarray(alpha) > np.asarray(alpha).max() // 2  # the colour of fainter edges is rounded coarsely
    colours = np.asarray(image)[solid][:, :3]
    return bool(colours.max() <= 64 and np.ptp(colours, axis=0).max() <= 8)
