"""Which settings the user has written, on the command line or in YAML files of their own."""

from collections.abc import Iterator
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from uq_lightning.core.errors import InputError, listing

_OURS = ("uq_lightning.conf", "hydra.conf", "")  # the last is Hydra's store of schemas


def given_settings() -> list[str]:
    """Dotted keys, and the groups whose option is chosen.

    This package's own files hold defaults, and do not count, but for a study's variant: its name promises its settings.
    """
    job = HydraConfig.get()
    typed = [word.partition("=")[0].lstrip("+") for word in job.overrides.task if not word.startswith("~")]
    in_files = list(_in_files(job))
    if fixed := [key for is_variant, key in in_files if is_variant and key in typed]:
        raise InputError(
            f"variant={job.runtime.choices['variant']} sets {listing(fixed)}, which is part of what the study "
            "compares. Leave that out, or choose other variants with variant=."
        )
    return list(dict.fromkeys([*typed, *(key for _, key in in_files)]))


def _in_files(job: Any) -> Iterator[tuple[bool, str]]:
    """The keys of the user's files and of the variant, each with whether it is the variant's."""
    sources = job.runtime.config_sources
    folders = {f"{each.schema}://{each.path}" for each in sources if each.path not in _OURS}
    if not (folders or job.runtime.choices.get("variant")):
        return
    search_path = ConfigSearchPathImpl()  # afresh, since a job on another node has no Hydra that has composed it
    for each in sources:
        search_path.append(each.provider, f"{each.schema}://{each.path}")
    loader = ConfigLoaderImpl(search_path)
    for used in loader.compute_defaults_list(job.job.config_name, list(job.overrides.task), RunMode.RUN).defaults:
        file = loader.repository.load_config(str(used.config_path))
        is_variant = str(used.config_path).startswith("variant/")
        if file and (is_variant or file.path in folders):
            groups = (str(getattr(entry, "group", "")).lstrip("/") for entry in file.defaults_list or ())
            keys = (*filter(None, groups), *_keys(OmegaConf.to_container(file.config), used.package or ""))
            yield from ((is_variant, key) for key in keys)


def _keys(node: object, key: str) -> Iterator[str]:
    """A `_target_` chooses the whole of what holds it, as `group=option` does."""
    if not isinstance(node, dict) or "_target_" in node:
        yield key
    if isinstance(node, dict):
        for name, value in node.items():
            if not str(name).startswith("_"):
                yield from _keys(value, f"{key}.{name}".lstrip("."))
