import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from shortcuts import blank_charts, compose_once, import_once
from support import FLOW, OF_ONE_FEATURE, QUICK, run

# The studies, the benchmarks and the trial of a GPU run only when named: scripts/test tests/scripts
collect_ignore = ["scripts"]

gc.set_threshold(50_000)  # by default, collecting is a quarter of importing the libraries

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test reaches W&B or the image cache of the user, and each process keeps to one core."""
    home = tmp_path_factory.mktemp("home")
    # Pretrained weights stay where they are, so that they are downloaded once.
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    os.environ.update(
        XDG_CACHE_HOME=str(home),
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
        OMP_NUM_THREADS="1",
        **{f"WANDB_{name}_DIR": str(home) for name in ("CACHE", "CONFIG", "DATA")},
    )
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        compose_once(patch)
        import_once(patch)
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _blank_charts(request, monkeypatch):
    """Shared runs, which are set up before this, get real ones."""
    if not request.node.get_closest_marker("charts") and request.path.parent.name not in ("report", "callbacks"):
        blank_charts(monkeypatch)


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that one worker is not left to run them alone at the end."""
    slowest = ["simulated", "manual", "processes", "contract", "screening", "smoothing", "two_processes", "export"]
    places = {f"test_{name}.py": place for place, name in enumerate(slowest)}
    items.sort(key=lambda item: item.path.parent.name not in ("cli", "training", "tasks", "report", "callbacks"))
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


class SkippableModule(pytest.Module):
    """A file of tests, which is skipped if it imports a package that only one feature needs, and that is absent."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            absent = error.__cause__.name if isinstance(error.__cause__, ModuleNotFoundError) else None
            if absent and absent.partition(".")[0] in OF_ONE_FEATURE:
                pytest.skip(f"{self.nodeid} needs {absent}", allow_module_level=True)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return SkippableModule.from_parent(parent, path=module_path)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def digits_run(tmp_path_factory):
    """A finished run, which tests must not change."""
    folder = tmp_path_factory.mktemp("digits")
    assert run("uq-train", *QUICK, f"output_dir={folder}") == 0
    return folder


@pytest.fixture(scope="session")
def flow_run(tmp_path_factory):
    """Likewise, of a flow."""
    folder = tmp_path_factory.mktemp("flow")
    assert run("uq-train", *FLOW, f"output_dir={folder}") == 0
    return folder
