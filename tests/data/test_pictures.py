"""Image files as cameras, scanners and other programs write them."""

import struct
import zlib

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import encaps, uid

from uq_lightning import InputError
from uq_lightning.data import Resize, Table, Unlabelled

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
    assert np.abs(read(tmp_path / f"a.{suffix}") - GREY).max() <= 2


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
