"""Spare the tests the work that libraries repeat for every command. Commands that `start` starts get none of this."""

import multiprocessing
import pickle
from functools import partial

import torch
from hydra._internal import defaults_list
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.hydra import Hydra
from hydra.core.object_type import ObjectType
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
    """Hydra composes each config twice, first only to see whether it asks for a sweep, and parses each file anew.

    For each file it also lists every choice so far, which only an interpolation among its defaults reads.
    """
    list_choices = defaults_list._create_interpolation_map
    get_mode, load_config, parsed = Hydra.get_mode, ConfigRepository.load_config, {}

    def mode(hydra, config_name, overrides):
        return get_mode(hydra, config_name, overrides) if "hydra.mode" in str(overrides) else None

    def load(repository, config_path):
        source = repository._find_object_source(config_path, ObjectType.CONFIG)
        if source is None or source.scheme() != "pkg":  # a test's own files may change
            return load_config(repository, config_path)
        if (key := (source.path, config_path)) not in parsed:
            parsed[key] = pickle.dumps(load_config(repository, config_path))
        return pickle.loads(parsed[key])

    def choices(overrides, defaults, self_added):
        is_read = any(each.is_interpolation() for each in defaults)
        return list_choices(overrides, defaults, self_added) if is_read else None

    patch.setattr(defaults_list, "_create_interpolation_map", choices)
    patch.setattr(Hydra, "get_mode", mode)
    patch.setattr(ConfigRepository, "load_config", load)


def import_once(patch):
    """The processes of `trainer.devices=2` are copies of one that has done the imports, and nothing else."""
    multiprocessing.set_forkserver_preload(SLOW_IMPORTS)
    patch.setattr(
        "torch.multiprocessing.spawn", partial(torch.multiprocessing.start_processes, start_method="forkserver")
    )
