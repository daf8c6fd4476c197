"""EXIF orientation, which is the only metadata that is used. Damaged metadata never makes an image unreadable."""

import re
from io import BytesIO

from PIL import Image
from PIL.ExifTags import Base as Tag

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def exif_transposition(image: Image.Image) -> Image.Transpose | None:
    """The turn that makes an image upright. `ImageOps.exif_transpose` rewrites all tags, and fails on odd ones."""
    try:
        return _TURNS.get(image.getexif().get(Tag.Orientation, 1))
    except Exception:  # a viewer, too, shows an image with damaged EXIF as it is stored
        return None


def without_metadata(content: bytes) -> tuple[BytesIO, bytes]:
    """Strip a PNG, JPEG or AVIF to what its pixels need, and give its EXIF apart. Other files stay as they are.

    Pillow refuses a file for one bad chunk, such as a long comment. Its `LOAD_TRUNCATED_IMAGES` forgives some, but
    holds for the whole process, and fills in the pixels of a file that is cut short. imagecodecs gives no EXIF, so a
    turned image would stay turned, and an export reads these formats without it.
    """
    kept, exif, at = [], b"", 0
    if content.startswith(b"\x89PNG"):
        kept, at = [content[:8]], 8
        while at < len(content):
            kind, end = content[at + 4 : at + 8], at + 12 + int.from_bytes(content[at : at + 4])
            if kind == b"eXIf":
                exif = content[at + 8 : end - 4]
            elif not kind[:1].islower() or kind in (b"tRNS", b"acTL", b"fcTL", b"fdAT"):
                kept.append(content[at:end])
            at = end
    elif content.startswith(b"\xff\xd8"):
        kept, at = [content[:2]], 2
        while re.fullmatch(rb"\xff[\xc0-\xcf\xdb-\xfe]", content[at : at + 2]):  # the segments before the first scan
            marker, end = content[at + 1], at + 2 + int.from_bytes(content[at + 2 : at + 4])
            body = content[at + 4 : end]
            if body.startswith(b"Exif\0"):
                exif = exif or body
            elif marker < 0xE0 or (body.startswith((b"JFIF", b"Adobe")) and len(body) >= 12):  # the colour space
                kept.append(content[at:end])
            at = end
    elif content[4:8] == b"ftyp":  # a decoder passes over an item of a type that it does not know
        content = re.sub(rb"(?s)(infe.{8})Exif", rb"\1skip", content)
    return BytesIO(b"".join(kept) + content[at:]), exif
