"""A run that the last release began, with its default augmentation and preprocessing, and stopped after one step."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import metrics, run, save_image

from uq_lightning.report.earlier import kept_defaults, meaning

STORED = Path(__file__).parent / "1-defaults"
COMMAND = ("uq-train", *(STORED / "command.txt").read_text().split(), "output_dir=run")


def wide_images():
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 200, (40, 8, 14, 3))):
        save_image(Path("images", "ab"[number % 2], f"{number}.png"), pixels + 50 * (number % 2))


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wide_images()
    return shutil.copytree(STORED / "run", tmp_path / "run")


def test_it_ends_as_that_release_would_have_ended_it(stopped, capsys):
    assert run(*COMMAND, "+trainer.max_time='00:00:00:00'") == 143  # which writes config.yaml anew
    assert run(*COMMAND) == 0
    assert "Resuming at step 2" in capsys.readouterr().out
    expected = json.loads((STORED / "uninterrupted.json").read_text())
    assert {key: metrics(stopped)[key] for key in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("setting", "key"),
    [
        ("augmentation=gentle", "augmentation.brightness"),
        ("augmentation.crop=0.0", "augmentation.crop"),
        ("preprocessing.stretch=true", "preprocessing.stretch"),
        ("seed=1", "seed"),
    ],
)
def test_a_setting_that_the_user_changes_is_refused(stopped, capsys, setting, key):
    assert run(*COMMAND, setting) == 2
    assert key in capsys.readouterr().err


def test_only_a_default_is_put_back():
    stored = {"augmentation": {"crop": 0.5, "hue": 0.3}, "preprocessing": {"keep": 1.0}, "familiarity": None}
    config = {"augmentation": {"crop": 0.0, "hue": 0.0}, "preprocessing": {"keep": 0.95}, "familiarity": {"a": 1}}
    assert kept_defaults(stored, config, []) == {"augmentation.crop": 0.5, "familiarity": None}
    assert kept_defaults(stored, config, ["augmentation", "familiarity.a"]) == {}


def test_configs_of_equal_meaning_are_equal():
    def config(keep, stretch, **others):
        return {"preprocessing": {"_target_": "uq_lightning.data.Resize", "keep": keep, "stretch": stretch}, **others}

    assert meaning(config(1.0, True)) == meaning(config(None, None, split={"stratum": "highest", "fold": None}))
    assert meaning(config(1.0, False)) != meaning(config(None, None))
