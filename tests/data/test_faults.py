"""A damaged file is unreadable. A fault in the code that reads it is not the file's."""

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image

from uq_lightning import InputError
from uq_lightning.data import Resize

COLOUR = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)


def write(path):
    if path.stem == "deep":
        imagecodecs.imwrite(path, 16 * COLOUR.astype(np.uint16))
    elif path.suffix == ".dcm":
        data, table = pydicom.Dataset(), pydicom.Dataset()
        data.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        data.set_pixel_data(COLOUR[..., 0].copy(), "MONOCHROME2", 8)
        table.add_new("LUTDescriptor", "US", [4, 0, 8])
        table.add_new("LUTData", "US", [0, 9, 99, 255])
        data.VOILUTSequence = [table]
        data.save_as(path, enforce_file_format=True)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, COLOUR.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    elif path.suffix == ".heic":
        pillow_heif.from_pillow(Image.fromarray(COLOUR)).save(path)
    else:
        Image.fromarray(COLOUR).save(path)
    return path


@pytest.mark.parametrize("kind", [AttributeError, IndexError, NameError, TypeError, ValueError])
@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("a.png", "io.images.pictures._require_one_frame"),
        ("a.png", "io.images.pictures.exif_transposition"),
        ("a.tif", "io.images.tiff.from_samples"),
        ("a.dcm", "io.images.dicom._displayed"),
        ("a.png", "data.preprocessing.resized"),
    ],
)
def test_a_fault_in_a_reader_keeps_its_traceback(tmp_path, monkeypatch, kind, name, place):
    def faulty(*_):
        raise kind("a fault")

    monkeypatch.setattr(f"uq_lightning.{place}", faulty)
    with pytest.raises(kind) as caught:
        Resize(8).read(write(tmp_path / name))
    assert caught.type is kind


def test_ones_own_preprocessing_calls_a_picture_unreadable_only_on_purpose(tmp_path):
    class Faulty(Resize):
        def _square(self, picture):
            return np.array(picture.resize(self.size))

    class Choosy(Resize):
        def _square(self, picture):
            raise InputError("it is too small")

    with pytest.raises(TypeError):
        Faulty(8).read(write(tmp_path / "a.png"))
    with pytest.raises(InputError, match=r"a\.png: it is too small"):
        Choosy(8).read(tmp_path / "a.png")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["a.png", "a.jpg", "a.gif", "a.webp", "a.avif", "a.heic", "a.tif", "a.dcm", "deep.png", "deep.jp2"]
)
def test_a_damaged_file_is_read_or_is_unreadable(tmp_path, name):
    path, random, refused = write(tmp_path / name), np.random.default_rng(0), 0
    whole = path.read_bytes()
    for trial in range(24):
        content = bytearray(whole)
        content[random.integers(len(whole) - 64) if len(whole) > 64 else trial] = random.choice([0, 1, 3, 255])
        path.write_bytes(content if trial % 3 else content[: random.integers(len(whole))])
        try:
            assert Resize(8, bits=12).read(path).shape == (3, 8, 8)
        except InputError:
            refused += 1
    assert refused > 4


@pytest.mark.parametrize("descriptor", [3, [4, 0], [40, 0, 8]])
def test_a_damaged_lookup_table_is_unreadable(tmp_path, descriptor):
    data = pydicom.dcmread(path := write(tmp_path / "a.dcm"))
    data.VOILUTSequence[0].add_new("LUTDescriptor", "US", descriptor)
    data.save_as(path)
    with pytest.raises(InputError):
        Resize(8).read(path)
