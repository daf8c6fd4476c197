"""A command replaces only the files that it wrote for the same input."""

from pathlib import Path

import numpy as np
import pytest

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import LEDGER, Outputs, digest_of

NAMES = ["a.csv", "sub/b.csv"]


def write(folder, text="result", **inputs):
    with Outputs(folder, NAMES, **inputs).writing() as draft:
        (draft / "sub").mkdir()
        for name in NAMES:
            (draft / name).write_text(text)


def test_only_the_same_input_replaces_a_result(tmp_path):
    (image := tmp_path / "0.png").write_text("one")
    for text in ("first", "second"):
        write(tmp_path / "out", text, model=1, images={"0": image})
    with pytest.raises(InputError, match="not the same model"):
        write(tmp_path / "out", model=2, images={"0": image})
    image.write_text("two")
    outputs = Outputs(tmp_path / "out", NAMES, model=1)
    with pytest.raises(InputError, match="not the same images"):
        outputs.depend_on(images={"0": image})
    assert [(tmp_path / "out" / name).read_text() for name in NAMES] == ["second", "second"]


def test_an_edited_result_and_a_users_file_are_kept(tmp_path):
    write(tmp_path / "edited")
    (tmp_path / "edited" / "a.csv").write_text("result, with remarks")
    with pytest.raises(InputError, match="has changed"):
        Outputs(tmp_path / "edited", NAMES)
    outputs = Outputs(tmp_path, NAMES)
    (tmp_path / "a.csv").write_text("put there during the work")
    with pytest.raises(InputError, match="not known to be a result"), outputs.writing() as draft:
        (draft / "a.csv").write_text("result")
    assert (tmp_path / "a.csv").read_text() == "put there during the work"


def test_a_stop_between_two_files_does_not_block_the_rerun(tmp_path, monkeypatch):
    def replace_only_one(path, target, replace=Path.replace):
        if path.name == "b.csv":
            raise KeyboardInterrupt
        replace(path, target)

    write(tmp_path, "first", model=1)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_only_one)
        with pytest.raises(KeyboardInterrupt):
            write(tmp_path, "second", model=1)
    with (tmp_path / LEDGER).open("a") as ledger:
        ledger.write('\n{"inputs": {"mo')
    for text in ("third", "fourth"):
        write(tmp_path, text, model=1)
    assert [(tmp_path / name).read_text() for name in NAMES] == ["fourth", "fourth"]


def test_a_digest_takes_in_all_of_a_long_array():
    other = np.zeros(5000)
    other[2500] = 1e-12
    assert digest_of({"x": np.zeros(5000)}) != digest_of({"x": other})
