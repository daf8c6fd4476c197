"""The cache of pixels and features is its owner's alone, and a damaged entry is made again."""

import os

import numpy as np
import pytest
from support import save_image

from uq_lightning.data import Resize
from uq_lightning.data.cache import Cache
from uq_lightning.data.readers import FileReader

KEY = "ab" * 16


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize(
    "damage",
    [lambda own, _: own[:200].ljust(len(own), b"\0"), lambda own, _: own[:-9], lambda *_: b"", lambda _, other: other],
    ids=["zeroed", "cut short", "empty", "swapped"],
)
def test_a_damaged_entry_is_made_again(tmp_path, damage):
    images = [str(tmp_path / f"{grey}.png") for grey in (51, 102)]
    for grey in (51, 102):
        save_image(tmp_path / f"{grey}.png", np.full((8, 8), grey))
        FileReader(Resize(8), tmp_path / "cache")(str(tmp_path / f"{grey}.png"))
    first, second = (tmp_path / "cache").rglob("*.npy")
    whole = first.read_bytes()
    first.write_bytes(damage(whole, second.read_bytes()))
    for image, grey in zip(images, (0.2, 0.4), strict=True):
        assert FileReader(Resize(8), tmp_path / "cache")(image) == pytest.approx(grey)
    assert first.read_bytes() == whole


def test_another_backbones_features_are_not_served(tmp_path):
    Cache(tmp_path, "features/one").write(KEY, np.arange(3))
    assert Cache(tmp_path, "features/one").read(KEY).tolist() == [0, 1, 2]
    (tmp_path / "features" / "one").rename(tmp_path / "features" / "two")
    assert Cache(tmp_path, "features/two").read(KEY) is None


def test_all_that_the_cache_makes_is_private(tmp_path):
    Cache(tmp_path / "cache", "features/one").write(KEY, np.arange(3))
    assert {mode(path) for path in tmp_path.rglob("*")} == {0o700, 0o600}


@pytest.mark.parametrize(("name", "expected"), [("uq-lightning", 0o700), ("shared", 0o755)])
def test_open_entries_are_closed_and_a_users_folders_are_left_alone(tmp_path, monkeypatch, name, expected):
    monkeypatch.setattr("platformdirs.user_cache_path", tmp_path.joinpath)
    folder = tmp_path / name
    for file in (f"ab/{KEY}.npy", f"features/{KEY}/ab/{KEY[:14]}.npy", "01/scan.png"):
        (folder / file).parent.mkdir(parents=True)
        (folder / file).touch()
    Cache(folder)
    assert [mode(folder / part) for part in ("", "ab", f"features/{KEY}", "01")] == [expected, 0o700, 0o700, 0o755]


def test_pixels_and_features_share_one_warning_where_nothing_can_be_written(tmp_path, caplog):
    (tmp_path / "cache").touch()  # a file in its place stops root too
    assert not any(Cache(tmp_path / "cache", part).write(KEY, np.arange(3)) for part in ("", "features/one"))
    assert caplog.text.count("cannot be written (File exists)") == 1


@pytest.mark.parametrize("order", "CF")
def test_an_entry_comes_back_as_it_was_and_can_be_changed(tmp_path, order):
    cache, array = Cache(tmp_path), np.arange(30, dtype=np.float16).reshape(2, 3, 5).copy(order)
    cache.write("0" * 14, array)
    found = cache.read("0" * 14)
    np.testing.assert_array_equal(found, array, strict=True)
    assert found.flags.writeable
