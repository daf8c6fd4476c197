"""Two real processes."""

import socket
import sys
from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_digits
from support import PLAIN, QUICK, finish, metrics, predictions, run, save_image, start

import uq_lightning as uq
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations import Calibration, Referral
from uq_lightning.evaluations.context import EvaluationContext

TWO = ("trainer.devices=2", "split.calibration=0.51", "monitor.metric=null", "callbacks.augmentation.max_images=null")
TWO += ("evaluations=[discrimination,calibration]",)


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    assert run("uq-train", "-m", *QUICK, "trainer.devices=2,1", *TWO[1:], f"output_dir={folder}") == 0
    return folder / "0"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_a_sweep_over_devices_gives_each_job_its_own(two):
    assert [metrics(two.with_name(job))["run/processes"] for job in "01"] == [2, 1]
    # With the same batches and augmentation on both ranks, their mean gradient would be one process's.
    assert abs(metrics(two)["test/nll"] - metrics(two.with_name("1"))["test/nll"]) > 1e-3


def test_two_nodes_of_srun_evaluate_one_image_as_one_process_does(two, tmp_path, monkeypatch):
    save_image(tmp_path / "images" / "0" / "only.png", 15 * load_digits().images[0])
    settings = (f"checkpoint={two}", "data=folder", f"data.images={tmp_path}/images", "trainer.accelerator=cpu")
    settings += ("evaluations=[certified,attacks,shift]", "sigma=0.25", "evaluations.attacks.steps=5")
    settings += ("evaluations.certified.draws=1000", "evaluations.shift.severities=[1,5]")
    assert run("uq-eval", *settings, f"output_dir={tmp_path}/one") == 0
    step = {"JOB_ID": 7, "STEP_ID": 0, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 2, "STEP_TASKS_PER_NODE": "1(x2)"}
    monkeypatch.setenv("MASTER_PORT", str(free_port()))
    tasks = []
    for rank in (0, 1):
        for name, value in (
            step | {"STEP_NODELIST": "127.0.0.[1-2]", "PROCID": rank, "NODEID": rank, "LOCALID": 0}
        ).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        tasks.append(start("uq-eval", *settings, "trainer.num_nodes=2", f"output_dir={tmp_path}/rank{rank}"))
    for task in tasks:
        finish(task)
    assert metrics(tmp_path / "rank0") == pytest.approx(metrics(tmp_path / "one") | {"run/processes": 2}, abs=1e-5)
    assert not (tmp_path / "rank1").exists()


def test_callbacks_give_the_one_process_figures_on_an_odd_set(two):
    model, logged = uq.load(two), metrics(two)
    catalogue = model.provenance.catalogue(model.task)
    images = ImageSet.of(catalogue, model.preprocessing, model.task).subset(catalogue.rows["split"].to_numpy() == "val")
    assert len(images) % 2 == 1
    augmented = model.bare(lambda network: uq.predictors.TestTimeAugmentation(network, model.predictor.augment, 2))
    expected = Calibration()(EvaluationContext(model.bare(), images, 0)).flat("val/")
    expected |= Referral()(EvaluationContext(augmented, images, 0)).flat("val/tta_")
    assert {key: logged[key] for key in expected} == pytest.approx(expected, abs=1e-5)
    assert logged["run/processes"] == 2


def test_testing_gives_the_one_process_figures_on_an_odd_set(two, tmp_path):
    assert run("uq-eval", f"checkpoint={two}/model.pt", f"output_dir={tmp_path}") == 0
    alone = {key: value for key, value in metrics(tmp_path).items() if key.startswith("test/")}
    alone = {key: value for key, value in alone.items() if not key.startswith("test/flow/")}
    assert alone["test/images"] % 2 == 1
    assert {key: metrics(two)[key] for key in alone} == pytest.approx(alone, abs=1e-5)
    assert predictions(two)[["id", "prediction", "refer"]].equals(predictions(tmp_path)[["id", "prediction", "refer"]])


def test_torchrun_gives_the_same_run(two, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port = free_port()
    torchrun = ("python", "-m", "torch.distributed.run")  # which is all that the program torchrun calls
    torchrun += ("--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "--no-python")
    finish(start(*torchrun, Path(sys.executable).with_name("uq-train"), *PLAIN, *TWO[:3]))
    (folder,) = tmp_path.glob("outputs/*")
    torch.testing.assert_close(uq.load(folder).state_dict(), uq.load(two).state_dict(), atol=0, rtol=0)


def test_a_mistake_on_one_process_ends_the_job_with_its_message(two, tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "1" / "broken.png").write_text("not a picture")
    data = ("data=folder", f"data.images={tmp_path}", f"output_dir={tmp_path}/out", "trainer.accelerator=cpu")
    process = start("uq-eval", f"checkpoint={two}/model.pt", "trainer.devices=2", *data)
    output, _ = process.communicate(timeout=200)
    assert process.returncode == 2
    assert "broken.png" in output
    assert "Traceback" not in output


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings",
    [
        "trainer.precision=bf16-mixed",
        "trainer.precision=16-mixed",
        "network.batch_renorm=false +trainer.sync_batchnorm=true",
    ],
)
def test_two_gpus_with_nccl_agree_with_one_process(tmp_path, settings):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    finish(start("uq-train", *QUICK, *TWO, "trainer.accelerator=gpu", *settings.split(), f"output_dir={tmp_path}"))
    assert run("uq-eval", f"checkpoint={tmp_path}", f"output_dir={tmp_path}/one") == 0
    assert metrics(tmp_path)["test/accuracy"] > 0.6
    assert metrics(tmp_path)["test/nll"] == pytest.approx(metrics(tmp_path / "one")["test/nll"], abs=1e-4)
