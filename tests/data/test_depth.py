"""Pictures that would be read far too dark are refused before any training."""

from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from uq_lightning import InputError
from uq_lightning.data import Resize, Unlabelled
from uq_lightning.runs.splits import Surveyed
from uq_lightning.tasks import Multiclass

SHADES = np.random.default_rng(0).random((10, 8, 8))


def write(folder, highest, dtype=np.uint16, suffix="png", shades=SHADES):
    save = tifffile.imwrite if suffix == "tif" else imagecodecs.imwrite
    for number, (shade, top) in enumerate(zip(shades, np.broadcast_to(highest, 10), strict=True)):
        save(folder / f"{number}.{suffix}", (shade * top).round().astype(dtype))


def surveyed(folder, bits=None, max_blank=0.2, is_new=True):
    model = SimpleNamespace(task=Multiclass(), preprocessing=Resize(8, 1, bits=bits), is_graded=False)
    return Surveyed.to_learn_from(Unlabelled(folder).read(), model, None, 0, max_blank, is_new)


@pytest.mark.parametrize(
    ("bits", "dtype", "suffix"),
    [(4, "u1", "png"), (4, "u2", "tif"), (8, "u2", "png"), (10, "u2", "tif"), (12, "u2", "png"), (14, "u2", "png")],
)
def test_the_bits_that_a_refusal_names_give_the_right_picture(tmp_path, bits, dtype, suffix):
    write(tmp_path, 2**bits - 1, dtype, suffix)
    with pytest.raises(InputError, match=rf"preprocessing\.bits={bits}\b"):
        surveyed(tmp_path)
    images = surveyed(tmp_path, bits).images[range(10)].images[:, 0]
    np.testing.assert_allclose(images, SHADES, atol=0.51 / (2**bits - 1) + 0.5 / 255)


def test_colour_and_a_sensor_that_is_not_filled(tmp_path):
    write(tmp_path, 1900, shades=np.stack([SHADES] * 3, 3))
    with pytest.raises(InputError, match=r"preprocessing\.bits=12\b"):
        surveyed(tmp_path)
    with pytest.raises(InputError, match=r"preprocessing\.bits=12\b"):
        surveyed(tmp_path, bits=16)


@pytest.mark.parametrize(("highest", "dtype"), [(40, "u1"), (255, "u1"), (30_000, "u2"), ([9000] * 9 + [65_535], "u2")])
def test_good_files_are_taken(tmp_path, highest, dtype):
    write(tmp_path, highest, dtype)
    assert not surveyed(tmp_path).blank.any()


def test_dark_files_of_16_bits_are_taken_once_that_is_said_or_by_a_model_that_has_learnt_them(tmp_path):
    write(tmp_path, 9000)
    assert not surveyed(tmp_path, bits=16).blank.any()
    assert not surveyed(tmp_path, is_new=False).blank.any()


def test_a_large_share_of_blank_pictures_needs_a_setting(tmp_path):
    write(tmp_path, [255] * 7 + [9] * 3, "u1")
    with pytest.raises(InputError, match=r"3 of the 10 images .* use few of their bits.* max_blank=1"):
        surveyed(tmp_path)
    assert surveyed(tmp_path, max_blank=1).blank.sum() == 3


def test_flat_images_of_other_shades_are_trained_on(tmp_path):
    for shade in range(0, 256, 5):
        Image.new("L", (8, 8), shade).save(tmp_path / f"{shade}.png")
    assert surveyed(tmp_path).blank.sum() == 52
    with pytest.raises(InputError, match="6 of the 52 images are nearly black or white"):
        surveyed(tmp_path, max_blank=0.1)
