"""Two real processes."""

import socket
import sys
from pathlib import Path

import pytest
from support import QUICK, finish, metrics, predictions, run, start

import uq_lightning as uq
from uq_lightning.data import Digits
from uq_lightning.evaluations import Calibration, Referral
from uq_lightning.evaluations.trial import Trial
from uq_lightning.training.data import Splits

TWO = ("trainer.devices=2", "split.calibration=0.51", "monitor.metric=null", "callbacks.augmentation.max_images=null")


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    finish(start("uq-train", *QUICK, *TWO, f"output_dir={folder}"))
    return folder


def test_callbacks_give_the_one_process_figures_on_an_odd_set(two):
    model, logged = uq.load(two), metrics(two)
    images = Splits.of(Digits().read(), model.provenance.splitting, model, None, 0).images["val"]
    assert len(images) % 2 == 1
    augmented = model.bare(lambda network: uq.predictors.TestTimeAugmentation(network, model.predictor.augment, 2))
    expected = Calibration()(Trial(model.bare(), images, 0)).flat("val/")
    expected |= Referral()(Trial(augmented, images, 0)).flat("val/tta_")
    assert {key: logged[key] for key in expected} == pytest.approx(expected, abs=1e-5)
    assert logged["run/processes"] == 2


def test_testing_gives_the_one_process_figures_on_an_odd_set(two, tmp_path):
    assert run("uq-eval", f"checkpoint={two}/model.pt", f"output_dir={tmp_path}") == 0
    alone = {key: value for key, value in metrics(tmp_path).items() if key.startswith("test/")}
    assert alone["test/images"] % 2 == 1
    assert {key: metrics(two)[key] for key in alone} == pytest.approx(alone, abs=1e-5)
    assert predictions(two)[["id", "prediction", "refer"]].equals(predictions(tmp_path)[["id", "prediction", "refer"]])


def test_torchrun_gives_the_same_run(two, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ("torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "--no-python")
    finish(start(*torchrun, Path(sys.executable).with_name("uq-train"), *QUICK, *TWO))
    (folder,) = tmp_path.glob("outputs/*")
    assert metrics(folder)["test/nll"] == metrics(two)["test/nll"]


def test_a_mistake_on_one_process_ends_the_job_with_its_message(two, tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "1" / "broken.png").write_text("not a picture")
    data = ("data=folder", f"data.images={tmp_path}", f"output_dir={tmp_path}/out", "trainer.accelerator=cpu")
    process = start("uq-eval", f"checkpoint={two}/model.pt", "trainer.devices=2", *data)
    output, _ = process.communicate(timeout=200)
    assert process.returncode == 2
    assert "broken.png" in output
    assert "Traceback" not in output
