"""Image files as cameras, scanners and other programs write them."""

import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import encaps, uid
from support import retina

from uq_lightning import InputError
from uq_lightning.data import Digits, Resize, Table, Unlabelled
from uq_lightning.data.blank import is_blank

GREY = np.random.default_rng(0).integers(0, 256, (8, 8), dtype=np.uint8)
GREY[0, :2] = 0, 255
COLOUR = np.random.default_rng(1).integers(0, 256, (8, 8, 3), dtype=np.uint8)
DEEP = GREY.astype(np.uint16) * 257


def read(path, channels=1):
    return Resize(8, channels).read(path).transpose(1, 2, 0).squeeze().astype(int)


@pytest.mark.parametrize("name", ["RGBA.png", "LA.png", "P.png", "P.gif", "CMYK.TIFF", "RGB.webp", "L.bmp", "L.jp2"])
def test_modes_and_formats(tmp_path, name):
    Image.fromarray(GREY).convert(name.split(".")[0]).save(tmp_path / name, lossless=True)
    assert np.array_equal(read(tmp_path / name), GREY)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits(tmp_path, suffix):
    Image.fromarray(DEEP).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read(tmp_path / f"a.{suffix}"), GREY)


def test_a_deep_tiff_in_which_zero_is_white(tmp_path):
    Image.fromarray(DEEP).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert np.array_equal(read(tmp_path / "a.tif"), 255 - GREY)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "stored"), [(2, np.fliplr), (3, np.flip), (6, np.rot90), (5, np.transpose)])
def test_exif_rotation(tmp_path, suffix, orientation, stored):
    exif, wide = Image.Exif(), np.pad(GREY, ((0, 0), (8, 8)), "edge")
    exif[0x0112] = orientation
    options = {"jpg": {"quality": 100}, "webp": {"lossless": True}}.get(suffix, {})
    Image.fromarray(stored(wide)).save(tmp_path / f"a.{suffix}", exif=exif, **options)
    assert np.abs(Resize(8, 1, keep=1).read(tmp_path / f"a.{suffix}").astype(int) - GREY).max() <= 2


def test_a_preview_is_passed_over_and_a_stack_is_refused(tmp_path):
    picture = Image.fromarray(GREY)
    picture.save(tmp_path / "preview.tif", save_all=True, append_images=[picture.reduce(2)])
    assert np.array_equal(read(tmp_path / "preview.tif"), GREY)
    for first in (picture, picture.reduce(2)):
        first.save(tmp_path / "stack.tif", save_all=True, append_images=[picture])
        with pytest.raises(InputError, match=r"stack\.tif: it holds several frames"):
            read(tmp_path / "stack.tif")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "gif", "bmp", "jp2", "avif", "dcm"])
@pytest.mark.filterwarnings("ignore")
def test_a_truncated_file_is_named(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    dicom(path, COLOUR, "RGB") if suffix == "dcm" else Image.fromarray(COLOUR).save(path)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 40, 23):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=path.name):
            read(path)


def test_postscript_and_too_many_pixels_are_refused_unread(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png", "eps")
    with pytest.raises(InputError, match="format that is not read"):
        read(tmp_path / "a.png")
    Image.fromarray(GREY).save(tmp_path / "a.png")
    whole = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + whole[24:29]
    (tmp_path / "a.png").write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    for path in (tmp_path / "a.png", dicom(tmp_path / "a.dcm", GREY, Rows=20_000, Columns=20_000)):
        with pytest.raises(InputError, match="more than 178,956,970 pixels"):
            read(path)


def dicom(path, pixels, interpretation="MONOCHROME2", bits=8, syntax=uid.ExplicitVRLittleEndian, **elements):
    data = pydicom.Dataset()
    data.SOPClassUID = uid.SecondaryCaptureImageStorage
    data.set_pixel_data(pixels, interpretation, bits)
    data.update(elements)
    data.file_meta.TransferSyntaxUID = syntax
    data.save_as(path, enforce_file_format=True)
    return path


def table(values, first, bits):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), first, bits])
    item.add_new("LUTData", "US", list(values))
    return [item]


def grouped(**window):
    group, item = pydicom.Dataset(), pydicom.Dataset()
    item.update(window)
    group.FrameVOILUTSequence = [item]
    return {"SharedFunctionalGroupsSequence": [group]}


WIDE = GREY.astype(np.uint16)
RESCALED = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [-944, 0], "WindowWidth": [511, 9]}


@pytest.mark.parametrize(
    ("pixels", "settings", "expected"),
    [
        (GREY // 2, {}, GREY // 2),
        (WIDE + 1000, {"bits": 16}, GREY),
        (DEEP >> 4, {"bits": 12}, GREY),
        (DEEP >> 4, {"bits": 12, "interpretation": "MONOCHROME1"}, 255 - GREY),
        ((DEEP.astype(int) - 32768).astype(np.int16), {"bits": 16}, GREY),
        (WIDE + 1000, {"bits": 12, "WindowCenter": 1128, "WindowWidth": 256}, GREY),
        (GREY, {"WindowCenter": 256, "WindowWidth": 512}, GREY / 2),
        (GREY, grouped(WindowCenter=256, WindowWidth=512), GREY / 2),
        (GREY, {"PresentationLUTShape": "INVERSE"}, 255 - GREY),
        (GREY.astype(np.int16) - 100, {"bits": 16, **RESCALED}, GREY),
        (2 * WIDE, {"bits": 12, "VOILUTSequence": table(range(256), 100, 8)}, (2.0 * GREY - 100).clip(0, 255)),
        (COLOUR, {"interpretation": "RGB"}, COLOUR),
    ],
)
def test_dicom_is_read_as_a_viewer_shows_it(tmp_path, pixels, settings, expected):
    found = read(dicom(tmp_path / "a.dcm", pixels, **settings), 3 if pixels.ndim == 3 else 1)
    assert np.abs(found - expected).max() <= 1


def test_a_fundus_cameras_jpeg_inside_dicom(tmp_path):
    smooth = Image.fromarray(COLOUR[:2, :2]).resize((8, 8))
    smooth.save(tmp_path / "a.jpg", quality=95, subsampling="4:2:2")
    stream = encaps.encapsulate([(tmp_path / "a.jpg").read_bytes()])
    elements = {"PixelData": stream, "PhotometricInterpretation": "YBR_FULL_422"}
    dicom(tmp_path / "a.dcm", COLOUR, "RGB", syntax=uid.JPEGBaseline8Bit, **elements)
    assert np.abs(read(tmp_path / "a.dcm", 3) - read(tmp_path / "a.jpg", 3)).mean() < 2


def test_a_dicom_stack_is_refused(tmp_path):
    with pytest.raises(InputError, match="2 frames"):
        read(dicom(tmp_path / "a.dcm", np.stack([GREY, GREY])))


def test_which_files_count_as_images(tmp_path):
    for name in ("IM0001", "1.2.840.5", "DICOMDIR"):
        dicom(tmp_path / name, GREY)
    for name in ("Ø 眼.JPG", "b.heic", "._x.jpg", ".DS_Store", "Thumbs.db", "README"):
        (tmp_path / name).touch()
    assert Unlabelled(tmp_path).read().rows["id"].tolist() == ["1.2.840.5", "IM0001", "b.heic", "Ø 眼.JPG"]
    (tmp_path / "labels.csv").write_text("image,label\n1.2.840,0\n")
    with pytest.raises(InputError, match="not in"):
        Table(tmp_path, tmp_path / "labels.csv").read()


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("layout", [{}, {"byteorder": ">", "bigtiff": True}, {"compression": "lzw", "tile": (16, 16)}])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_tiff_layouts(tmp_path, planes, layout, scale):
    opaque = np.full((8, 8), 255, np.uint8)
    for photometric, samples, extra, expected in [
        ("rgb", COLOUR, None, COLOUR),
        ("rgb", np.dstack([COLOUR, opaque]), ["unassalpha"], COLOUR),
        ("separated", np.dstack([~COLOUR, ~opaque]), None, COLOUR),
        ("minisblack", np.dstack([GREY, opaque]), ["unassalpha"], GREY[..., None]),
    ]:
        stored = scale * (np.moveaxis(samples, 2, 0) if planes == "separate" else samples)
        options = {"photometric": photometric, "planarconfig": planes, "extrasamples": extra}
        tifffile.imwrite(tmp_path / "a.tif", stored, **options, **layout)
        assert (read(tmp_path / "a.tif", 3) == expected).all()


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_jpeg_2000_keeps_its_white(tmp_path, bits):
    colour = np.dstack([GREY, ~GREY, GREY])
    deep = (colour / 255 * (2**bits - 1)).round().astype(np.uint16)
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep, level=0, bitspersample=bits))
    assert np.array_equal(read(tmp_path / "a.jp2", 3), colour)


@pytest.mark.parametrize("suffix", ["png", "tif", "jp2", "ppm"])
@pytest.mark.parametrize("pixels", [GREY, COLOUR])
def test_a_bit_depth_is_given(tmp_path, suffix, pixels):
    path, twelve = tmp_path / f"a.{suffix}", (pixels / 255 * 4095).round().astype(np.uint16)
    encoders = {
        "png": imagecodecs.png_encode,
        "jp2": lambda deep: imagecodecs.jpeg2k_encode(deep, level=0),
        "ppm": lambda deep: b"P%d 8 8 65535\n" % (3 + deep.ndim) + deep.astype(">u2").tobytes(),
    }
    if suffix == "tif":
        tifffile.imwrite(path, twelve)
    else:
        path.write_bytes(encoders[suffix](twelve))
    assert is_blank(Resize(8).read(path)[None] / 255)
    assert (Resize(8, bits=12).read(path).transpose(1, 2, 0) == np.atleast_3d(pixels)).all()
    with pytest.raises(InputError, match=r"past preprocessing\.bits=10"):
        Resize(8, bits=10).read(path)


def test_ink_is_put_on_white_and_a_photograph_on_black(tmp_path):
    Image.fromarray(np.dstack([0 * COLOUR, GREY])).save(tmp_path / "ink.png")
    assert np.array_equal(read(tmp_path / "ink.png"), 255 - GREY)
    inside = (GREY > 100).astype(np.uint8)
    Image.fromarray(np.dstack([GREY // 6, 255 * inside])).save(tmp_path / "dim.png")
    assert np.array_equal(read(tmp_path / "dim.png"), GREY // 6 * inside)


def test_blank_pictures():
    flat = np.ones((3, 3, 8, 8)) * np.array([[0, 0, 0], [1, 1, 1], [0.2, 0.5, 0.9]])[..., None, None]
    assert is_blank(flat).tolist() == [True] * 3
    assert not is_blank(Digits().read().pixels / 16).any()
    dark_scan, dim_retina = np.stack([GREY // 10] * 3), retina(8, 8, 4, 4, 4, (30, 14, 6)).transpose(2, 0, 1)
    assert is_blank(np.stack([dark_scan, dim_retina]) / 255).tolist() == [False, False]


def test_heic_is_read_upright(tmp_path):
    exif, picture = Image.Exif(), Image.fromarray(GREY[:2, :2]).resize((8, 8))
    exif[0x0112] = 3
    pillow_heif.from_pillow(picture.rotate(180)).save(tmp_path / "a.heic", quality=-1, exif=exif.tobytes())
    assert np.abs(read(tmp_path / "a.heic") - picture).max() <= 2


def exif_of(*entries):
    packed = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + packed + bytes(4)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def segment(marker, body):
    return bytes([255, marker]) + struct.pack(">H", len(body) + 2) + body


TURNED = exif_of((274, 3, 1, 3), (282, 2, 2, 65), (34853, 2, 2, 65))  # with text where numbers belong


@pytest.mark.parametrize(
    ("suffix", "metadata", "expected"),
    [
        ("png", chunk(b"eXIf", b"nonsense"), GREY),
        ("png", chunk(b"zTXt", b"k\0\0" + zlib.compress(bytes(2**21))) + chunk(b"eXIf", TURNED), np.flip(GREY)),
        ("png", chunk(b"tEXt", b"k\0v")[:-4] + bytes(4), GREY),
        ("png", chunk(b"tEXt", b"transparency\0none"), GREY),
        ("jpg", segment(0xE1, b"Exif\0\0nonsense"), GREY),
        ("jpg", segment(0xE2, b"ICC_PROFILE\0") + segment(0xE1, b"Exif\0\0" + TURNED), np.flip(GREY)),
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("ignore")
def test_bad_metadata_costs_no_picture(tmp_path, suffix, metadata, expected):
    path, at = tmp_path / f"a.{suffix}", {"png": 33, "jpg": 2}[suffix]
    Image.fromarray(GREY).save(path, quality=100)
    path.write_bytes(path.read_bytes()[:at] + metadata + path.read_bytes()[at:])
    assert np.abs(read(path) - expected).max() <= 2


def test_bad_exif_costs_no_avif(tmp_path):
    path, exif = tmp_path / "a.avif", exif_of((270, 2, 2, 65))
    Image.fromarray(GREY).save(path, exif=exif)
    expected = read(path)
    assert exif in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(exif, b"x" * len(exif)))
    assert np.array_equal(read(path), expected)


WINDOW = {"WindowCenter": 1256, "WindowWidth": 512}


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (WINDOW | {"RescaleSlope": "", "RescaleIntercept": ""}, GREY / 2),
        (WINDOW | {"VOILUTSequence": [pydicom.Dataset()], "VOILUTFunction": "", "NumberOfFrames": ""}, GREY / 2),
        ({"WindowCenter": 0, "WindowWidth": 0}, GREY),
        ({"ModalityLUTSequence": table(range(4095, 3839, -1), 1000, 12)}, 255 - GREY),
        ({"VOILUTSequence": table([level // 8 for level in range(2000)], 0, 8)}, (WIDE + 1000) // 8),
    ],
)
def test_unusual_display_tags(tmp_path, tags, expected):
    assert np.abs(read(dicom(tmp_path / "a.dcm", WIDE + 1000, bits=12, **tags)) - expected).max() <= 1


def test_a_window_with_a_decimal_comma(tmp_path):
    path = dicom(tmp_path / "a.dcm", WIDE + 1000, bits=12, **WINDOW)
    path.write_bytes(path.read_bytes().replace(b"1256.0", b"1256,0"))
    assert np.abs(read(path) - GREY / 2).max() <= 1


@pytest.mark.parametrize(("kind", "stated"), [("SS", -2000), ("US", 63536)])
def test_padding_is_no_part_of_the_range(tmp_path, kind, stated):
    pixels, expected = GREY.astype(np.int16), GREY.copy()
    pixels[-1], expected[-1] = -2000, 0
    data = pydicom.dcmread(dicom(tmp_path / "a.dcm", pixels, bits=16))
    data.add_new("PixelPaddingValue", kind, stated)
    data.save_as(tmp_path / "a.dcm")
    assert np.array_equal(read(tmp_path / "a.dcm"), expected)


@pytest.mark.parametrize(("syntax", "order"), [(uid.ExplicitVRLittleEndian, "<"), (uid.ExplicitVRBigEndian, ">")])
def test_a_palette_in_either_byte_order(tmp_path, syntax, order):
    data = pydicom.Dataset()
    data.SOPClassUID = uid.SecondaryCaptureImageStorage
    data.set_pixel_data(GREY, "PALETTE COLOR", 8)
    for colour in ("Red", "Green", "Blue"):
        data.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        data.add_new(
            f"{colour}PaletteColorLookupTableData", "OW", (256 * np.arange(256)).astype(f"{order}u2").tobytes()
        )
    data.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(tmp_path / "a.dcm", data, enforce_file_format=True)
    assert np.abs(read(tmp_path / "a.dcm") - GREY).max() <= 1


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_dicom_without_a_preamble(tmp_path, syntax):
    path = dicom(tmp_path / "IM1", GREY, syntax=syntax)
    whole, header = path.read_bytes(), pydicom.dcmread(path).file_meta.FileMetaInformationGroupLength
    for start in (128, 132, 144 + header):  # at the mark, at the file's header, and at its first element
        path.write_bytes(whole[start:])
        assert np.array_equal(read(path), GREY)
        assert Unlabelled(tmp_path).read().rows["id"].tolist() == ["IM1"]


def test_dicom_with_twelve_bit_jpeg(tmp_path):
    pytest.importorskip("libjpeg")
    stream = encaps.encapsulate([imagecodecs.jpeg8_encode(DEEP >> 4, level=100, bitspersample=12)])
    path = dicom(tmp_path / "a.dcm", DEEP >> 4, bits=12, syntax=uid.JPEGExtended12Bit, PixelData=stream)
    assert np.abs(read(path) - GREY).max() <= 1
