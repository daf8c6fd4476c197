import shutil

import pytest
import torch
from support import run

import uq_lightning as uq
from uq_lightning.storage.saving import save


def altered(digits_run, tmp_path, **changes):
    torch.save(torch.load(digits_run / "model.pt", weights_only=True) | changes, tmp_path / "model.pt")
    return tmp_path / "model.pt"


def test_a_model_survives_saving_and_loading(digits_run, tmp_path):
    stream, model = torch.get_rng_state(), uq.load(digits_run)
    assert torch.equal(stream, torch.get_rng_state())
    save(model, tmp_path / "again.pt")
    images = torch.rand(5, 1, 8, 8)
    first, second = model.predict(images), uq.load(tmp_path / "again.pt").predict(images)
    assert model.table(first).equals(model.table(second))
    assert model(images).exp().numpy() == pytest.approx(first.probs, abs=1e-6)


@pytest.mark.parametrize(
    "images", [torch.rand(2, 3, 8, 8), 255 * torch.rand(2, 1, 8, 8), torch.full((1, 1, 8, 8), torch.nan)]
)
def test_unprepared_tensors_are_refused(digits_run, images):
    with pytest.raises(uq.InputError):
        uq.load(digits_run).predict(images)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "Upgrade"),
        ({"network": {"kind": "subprocess.run", "args": "true"}}, "not a part of uq-lightning"),
        ({"network": {"kind": "Timm", "name": "hf-hub:someone/model"}}, "no network called"),
        ({"weights": [{}]}, "Missing key"),
    ],
)
def test_bad_files_are_refused(digits_run, tmp_path, changes, message):
    with pytest.raises(uq.InputError, match=message):
        uq.load(altered(digits_run, tmp_path, **changes))


def test_a_pickled_object_does_not_run(digits_run, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with pytest.raises(uq.InputError, match="could run code"):
        uq.load(altered(digits_run, tmp_path, posthoc=Trap()))
    assert not (tmp_path / "sprung").exists()


def test_truncated_and_foreign_files(digits_run, tmp_path):
    (tmp_path / "model.pt").write_bytes((digits_run / "model.pt").read_bytes()[:5000])
    with pytest.raises(uq.InputError, match="cut short"):
        uq.load(tmp_path)
    with pytest.raises(uq.InputError, match="not a model file"):
        uq.load(digits_run / "checkpoints" / "last.ckpt")


def test_what_is_private_stays_in_the_run_and_belongs_to_one_model(digits_run, tmp_path):
    own = uq.load(digits_run)
    assert own.provenance.trained[:1].tobytes() not in (digits_run / "model.pt").read_bytes()
    own.grouping = {"column": "case_id", "folders": True}
    save(own.bare(), tmp_path / "model.pt")
    (tmp_path / "model.provenance.pt").unlink()
    shutil.copy(digits_run / "provenance.pt", tmp_path)
    other = uq.load(tmp_path)
    assert (other.grouping, other.provenance.source, len(other.provenance.seen)) == (own.grouping, None, 0)
    assert other.provenance.count == len(own.provenance.trained) > 1000
    shutil.copy(digits_run / "model.pt", tmp_path / "renamed.pt")
    assert uq.load(tmp_path / "renamed.pt").provenance.seen.tolist() == own.provenance.seen.tolist()
    (tmp_path / "provenance.pt").write_bytes(b"damaged")
    with pytest.raises(uq.InputError, match="Restore it"):
        uq.load(tmp_path / "renamed.pt")


def test_a_model_file_alone_says_what_it_cannot_know(digits_run, tmp_path, capsys):
    command = ("uq-eval", f"checkpoint={shutil.copy(digits_run / 'model.pt', tmp_path)}", f"output_dir={tmp_path}/out")
    assert run(*command) == 2
    assert "provenance.pt" in capsys.readouterr().err
    assert run(*command, "data=digits", "repeat=false") == 0
    assert "not known whether any of these images trained" in capsys.readouterr().out
