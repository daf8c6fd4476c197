"""Spare the tests the work that libraries repeat for every command. Commands that `start` starts get none of this."""

import multiprocessing
import pickle
from functools import cache, partial

import torch
from hydra._internal.core_plugins.importlib_resources_config_source import ImportlibResourcesConfigSource
from hydra._internal.hydra import Hydra
from matplotlib.figure import Figure
from PIL import Image

SLOW_IMPORTS = [
    "uq_lightning.cli.train",
    "uq_lightning.training",
    "uq_lightning.report.charts",
    "timm",
    "torch._dynamo",
]


def blank_charts(patch):
    """Laying charts out takes half the time of a tiny run. They are still built."""
    patch.setattr(Figure, "savefig", lambda _, file, **__: Image.new("RGB", (1, 1)).save(file, "png"))


def compose_once(patch):
    """Hydra composes each config twice, first only to see whether it asks for a sweep, and parses each file anew."""
    get_mode, load_config = Hydra.get_mode, ImportlibResourcesConfigSource.load_config

    def mode(hydra, config_name, overrides):
        return get_mode(hydra, config_name, overrides) if "hydra.mode" in str(overrides) else None

    @cache
    def parsed(provider, package, name):
        return pickle.dumps(load_config(ImportlibResourcesConfigSource(provider, f"pkg://{package}"), name))

    patch.setattr(Hydra, "get_mode", mode)
    patch.setattr(
        ImportlibResourcesConfigSource,
        "load_config",
        lambda source, config_path: pickle.loads(parsed(source.provider, source.path, config_path)),
    )


def import_once(patch):
    """The processes of `trainer.devices=2` are copies of one that has done the imports, and nothing else."""
    multiprocessing.set_forkserver_preload(SLOW_IMPORTS)
    patch.setattr(
        "torch.multiprocessing.spawn", partial(torch.multiprocessing.start_processes, start_method="forkserver")
    )
