import os
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support import retina, save_image

from uq_lightning import InputError
from uq_lightning.data import Fundus, Resize, Unlabelled
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.readers import FileReader
from uq_lightning.io.images.retina import _blurred, _circle, _disc_and_blur


def picture(pixels):
    return Image.fromarray(pixels.astype(np.uint8))


@pytest.mark.parametrize("colour", [(170, 90, 40), (30, 14, 6)])
def test_an_off_centre_clipped_retina_is_centred_without_a_halo(colour):
    pixels = retina(900, 500, x=520, y=240, radius=300, colour=colour)
    pixels[234:246, 664:676] += 20  # half a radius right of the centre
    result = Fundus(size=200)(picture(pixels))[0].astype(int)
    assert ndimage.center_of_mass(result > 160) == pytest.approx((99.5, 149.5), abs=1)
    result[85:115, 135:165] = 128
    assert np.abs(result - 128).max() <= 1


def test_colour_normalisation_follows_the_formula():
    texture = 120 + 300 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(240, 240, 1)), 8)
    pixels = (retina(240, 240, 120, 120, 120, (1, 1, 1)) * texture).astype(np.uint8)
    expected = 4.0 * pixels[..., 0] - 4 * ndimage.gaussian_filter(pixels[..., 0].astype(float), 120 / 30) + 128
    result = Fundus(size=240)(picture(pixels))[0]
    assert np.abs(result - expected)[70:170, 70:170].mean() < 0.7
    assert (result[120, :11] == 128).all()


@pytest.mark.parametrize("size", [20, 75, 300])
def test_the_banded_blur_is_a_gaussian_filter_up_to_the_edges(size):
    plane = np.random.default_rng(0).integers(0, 256, (size, size))
    expected = ndimage.gaussian_filter(plane.astype(float), size / 60)
    assert _blurred(plane, _disc_and_blur(size, size / 2)[1]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("oval", "circle"), [((50, 40, 80, 90), (47.85, 42.83, 84.12)), ((55, 60, 70, 80), (40.94, 60.48, 85.15))]
)
def test_an_outline_that_several_circles_fit_has_the_one_that_stored_models_learnt_from(oval, circle):
    y, x = np.indices((120, 140))
    lit = np.hypot((x - oval[0]) / oval[2], (y - oval[1]) / oval[3]) < 1
    assert _circle(lit) == pytest.approx(circle, abs=0.01)


def test_a_dark_spot_belongs_to_the_retina_and_a_straight_edge_is_no_circle():
    pixels = retina(200, 200, 100, 100, 100)
    pixels[95:105, 95:105] = 0
    assert Fundus(size=200)(picture(pixels))[0, 95, 95] == 0
    triangle = 200 * np.tri(100)[..., None].repeat(3, 2)
    assert Fundus(size=100, normalise=False)(picture(triangle))[0, [60, 40], [40, 60]].tolist() == [200, 0]


@pytest.mark.parametrize("pixels", [0 * retina(), np.where(retina() > 0, retina(), 255)])
def test_a_black_photograph_or_a_white_surround_is_refused(pixels):
    with pytest.raises(InputError, match="no retina"):
        Fundus()(picture(pixels))


def test_the_cache_decodes_once_until_the_file_or_the_settings_change(tmp_path, monkeypatch):
    path, decoded, real = tmp_path / "a.png", [], Image.open
    monkeypatch.setattr(Image, "open", lambda name, **options: decoded.append(name) or real(name, **options))
    save_image(path, np.full((9, 9), 51))
    for _ in range(2):
        assert FileReader(Resize(4), tmp_path / "cache")(str(path)) == pytest.approx(0.2)
    assert len(decoded) == 1
    assert FileReader(Resize(5), tmp_path / "cache")(str(path)).shape == (3, 5, 5)
    save_image(path, np.full((30, 30), 102))
    assert FileReader(Resize(4), tmp_path / "cache")(str(path)) == pytest.approx(0.4)


@pytest.mark.parametrize(("workers", "decodings"), [(0, 1), (1, 2)])
def test_a_survey_keeps_few_pixels_unless_workers_read_them(tmp_path, monkeypatch, workers, decodings):
    decoded, real = [], Image.open
    monkeypatch.setattr(Image, "open", lambda name, **options: decoded.append(name) or real(name, **options))
    save_image(tmp_path / "a.png", np.full((9, 9), 51))
    images = replace(ImageSet.of(Unlabelled(tmp_path).read(), Resize(4), None), workers=workers)
    images.survey()
    assert images[[0]].images.numpy() == pytest.approx(0.2)
    assert len(decoded) == decodings


def test_the_cache_follows_the_content_of_files_that_swap_names(tmp_path):
    paths, reader = [tmp_path / "a.bmp", tmp_path / "b.bmp"], FileReader(Resize(4), tmp_path / "cache")
    for path, level in zip(paths, (51, 102), strict=True):
        save_image(path, np.full((9, 9), level))
        os.utime(path, (0, 0))
        reader(str(path))
    paths[1].replace(paths[0])
    assert reader(str(paths[0])) == pytest.approx(0.4)
    with pytest.raises(InputError, match=r"b\.bmp"):
        reader(str(paths[1]))


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path, caplog):
    save_image(tmp_path / "a.png", np.full((9, 9), 51))
    (tmp_path / "cache").touch()  # a file in its place stops root too
    for _ in range(2):
        assert FileReader(Resize(4), tmp_path / "cache")(str(tmp_path / "a.png")) == pytest.approx(0.2)
    assert caplog.text.count("cannot be written") == 1
