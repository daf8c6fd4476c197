"""What the commands share: Hydra's entry point, short messages for users' mistakes, and logging."""

import argparse
import ctypes
import gc
import logging
import os
import platform
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import hydra
import platformdirs
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, InstantiationException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BeforeValidator, ConfigDict, ValidationError, create_model

from uq_lightning.cli import slurm
from uq_lightning.cli.paths import with_paths_quoted
from uq_lightning.core.errors import InputError, listing

T = TypeVar("T")
MISTAKES = (InputError, HydraException, OmegaConfBaseException, ValidationError, OSError)
# A list of names, which a command line may give as one name or as null.
Names = Annotated[
    list[str], BeforeValidator(lambda given: given if isinstance(given, list) else [given] if given else [])
]

SWEPT = "UQ_SWEPT_KEYS"  # the variable by which a sweep tells its jobs, on any node, which keys it varies
SWEEP_FOLDER = "UQ_SWEEP_FOLDER"  # and its sampler, which Hydra makes without the config, where its jobs lie


def job_name(name: object = None, without: Collection[str] = ()) -> str | None:
    """The run's `name`, then what the sweep varies, without any path. W&B's panels join the lines of equal names."""
    named = [] if name is None else [str(name)]
    if not sweeping():
        return " ".join(named) or None
    from uq_lightning.report.private import is_private

    job, swept = HydraConfig.get(), {*os.environ.get(SWEPT, "").split(",")} - {"name", "variant", *without}
    typed = dict(word.lstrip("+").split("=", 1) for word in job.overrides.task if "=" in word)
    varied = {key: value.strip("'\"") for key, value in typed.items() if key in swept}
    shown = [
        f"{key}={value}" for key, value in varied.items() if key in job.runtime.choices or not is_private(key, value)
    ]
    is_ambiguous = len(shown) < len(varied) or not (named or shown or without)
    return " ".join([*named, *shown, *[f"job={job.job.num}"] * is_ambiguous]) or None


def _chosen(*groups: str) -> list[str]:
    choices = HydraConfig.get().runtime.choices if HydraConfig.initialized() else {}
    return [f"{group}={choices[group]}"[:64] for group in groups if choices.get(group)]  # W&B's limit on a tag


_RESOLVERS: dict[str, Callable[..., object]] = {
    "user_cache": lambda: platformdirs.user_cache_dir("uq-lightning"),
    "sweep_name": lambda: Path(HydraConfig.get().sweep.dir).resolve().name if sweeping() else None,
    "job_name": job_name,
    "chosen": _chosen,
    "if_points": lambda data, for_points, for_images: for_points if data in ("points", "toy") else for_images,
    "if_data": lambda data, options, for_those, for_others: for_those if data in options else for_others,
    "gpus": lambda accelerator, devices, per_task=None: None if accelerator == "cpu" or per_task else devices,
}


def run_command(config_name: str, task: Callable[[DictConfig], Any]) -> None:
    """Compose `conf/<config_name>.yaml` with the command line, and run the task once or for each job of a sweep."""
    debugging = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then lets errors through instead of printing a traceback
    spin_briefly()
    if sys.version_info >= (3, 14):  # its argparse refuses a help text that is no string, as one of Hydra's is
        argparse.ArgumentParser._check_help = lambda *_: None
    for name, resolver in _RESOLVERS.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)
    plugins = logging.getLogger("hydra_plugins")  # they say what was submitted, and which settings were best
    plugins.handlers = [logging.StreamHandler(sys.stdout)]
    plugins.setLevel(logging.INFO)
    sys.argv[1:] = with_paths_quoted(sys.argv[1:])
    job = wraps(task)(partial(_job, task, debugging))
    try:
        hydra.main("pkg://uq_lightning.conf", config_name, version_base="1.3")(job)()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if debugging or not _is_mistake(error):
            raise
        print(f"Error: {explain(error)}", file=sys.stderr)
        sys.exit(2)


def _job(task: Callable[[DictConfig], Any], debugging: bool, config: DictConfig) -> Any:
    """Hydra goes on to a sweep's other jobs after a failure, but reports only the first, and only at the end."""
    reuse_freed_memory()
    try:
        return task(config)
    except Exception as error:
        brief = _is_mistake(error) and not debugging
        if not (brief or sweeping()):
            raise
        where = f" in job {HydraConfig.get().job.num}" if sweeping() else ""
        cause = explain(error) if brief else traceback.format_exc()
        print(f"Error{where}: {cause}", file=sys.stderr)
        if not sweeping() or one_of_several():  # any others wait for this process, and their launcher must end them
            sys.exit(2)
        raise InputError(f"The sweep's other results are kept. Its first failure was{where}: {cause}") from None


def spin_briefly() -> None:
    """Have torch's idle threads sleep sooner. It takes effect only before torch is imported.

    By default they spin for milliseconds after each operation. On a shared node, that is the time that the thread for
    which they are waiting needed.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")  # GNU's OpenMP, which torch has on Linux
        os.environ.setdefault("KMP_BLOCKTIME", "1")  # Intel's and LLVM's, in milliseconds


def reuse_freed_memory() -> None:
    """By default glibc returns each batch's tensors to the kernel, and a small network then waits on page faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(mmap_threshold, 2**25)  # the most that every version accepts
        mallopt(trim_threshold, 2**30)


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off the libraries' objects, now and at exit: it is a quarter of a short command."""
    gc.collect()  # or what a sweep's last job left would be kept for good
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _is_mistake(error: Exception) -> bool:
    refused_by_slurm = type(error).__module__.startswith("submitit") or "a slurm cluster" in str(error)
    return isinstance(error, MISTAKES) or refused_by_slurm


def one_of_several() -> bool:
    """Whether torchrun or srun has started this command once for each device."""
    return "TORCHELASTIC_RUN_ID" in os.environ or slurm.tasks() > 1


def explain(error: BaseException) -> str:
    """A mistake's cause in a line or a few."""
    if isinstance(error, InstantiationException) and error.__cause__:
        key = re.search(r"full_key: (\S+)", str(error))
        return (f"{key[1]}: " if key else "") + explain(error.__cause__)
    if isinstance(error, ValidationError):
        return "; ".join(map(_invalid, error.errors()[:4]))
    if isinstance(error, OverrideParseException):
        example = "\"classes.names=['a, b','c (1)']\""
        return f"Hydra cannot parse {error.override}. Quote each value with odd characters, then the whole: {example}."
    text = re.sub(
        r"(?s)^Caught \w+ in DataLoader worker.*\n[\w.]*Error: ", "", str(error)
    )  # torch adds the worker's traceback
    if unknown := re.match(r"Could not override '(.+?)'\.", text):
        advice = "--help lists the groups, and --cfg job shows every setting."
        if "." in unknown[1]:
            advice += " A key of another option needs that too, as in screening=sensitivity screening.sensitivity=0.95."
        return f"There is no setting {unknown[1]}. {advice}"
    return text.split("\nConfig search path")[0].split("\n    full_key")[0].strip().replace("\n\t", " ")


def _invalid(problem: Any) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    name = ".".join(str(part) for part in problem["loc"] if str(part).isidentifier())
    if problem["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return f"there is no setting {name}"
    return f"{name}: {problem['msg']}, not {problem['input']!r:.80}"


def sweeping() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


def resolve(config: DictConfig, *, loads_batches: bool = True) -> dict[str, Any]:
    """Plain containers, with `output_dir` set to this job's own folder."""
    if not loads_batches and config.workers is not None:
        raise InputError("This command loads no batches of images, so workers would do nothing.")
    if sweeping():
        config.output_dir = HydraConfig.get().runtime.output_dir
    if OmegaConf.select(config, "data.masks") and OmegaConf.is_missing(config.data, "labels"):
        config.data.labels = []  # the masks are found by their names
    if missing := _missing(cast(dict[str, Any], OmegaConf.to_container(config))):
        raise InputError(f"Missing: {listing(f'{key}=…' for key in missing)}. --help shows examples.")
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))


def _missing(config: dict[str, Any], prefix: str = "") -> list[str]:
    nested = (_missing(value, f"{prefix}{key}.") for key, value in config.items() if isinstance(value, dict))
    return [prefix + key for key, value in config.items() if value == "???"] + [key for keys in nested for key in keys]


def validated(config: dict[str, Any], **annotations: Any) -> dict[str, Any]:
    """The config, with the named keys checked and converted. Unlike `core.settings`, it does not wait for torch."""
    required: dict[str, Any] = {key: (annotation, ...) for key, annotation in annotations.items()}
    schema = create_model("Settings", __config__=ConfigDict(coerce_numbers_to_str=True), **required)
    return config | dict(schema.model_validate(config))


def build(kind: type[T], config: dict[str, Any], shared: tuple[str, ...] = ()) -> T:
    """Instantiate a config as the fields of `kind`. `shared` keys are there only for other keys to refer to."""
    from uq_lightning.cli.own_code import import_own_code, own_parts

    names = [field.name for field in fields(cast(Any, kind))]
    if unknown := set(config) - {*names, *shared, "imports"}:
        raise InputError(f"There is no setting {listing(sorted(unknown))}. --cfg job shows every setting.")
    import_own_code(validated({"imports": []} | config, imports=Names))
    own = own_parts(config)
    # Shared keys first, so that a mistake in one is reported under its own name.
    nodes = {key: config[key] for key in (*shared, *names) if key in config and key not in own}
    parts = hydra.utils.instantiate(nodes, _convert_="all") | own
    return kind(**{name: parts.get(name, {}) for name in names})


@contextmanager
def messages(rank: int = 0) -> Iterator[None]:
    """The first process's notes go to standard output, warnings to standard error, and Lightning's hints nowhere."""
    notes, alerts = logging.StreamHandler(sys.stdout), logging.StreamHandler(sys.stderr)
    notes.addFilter(lambda record: record.levelno < logging.WARNING)
    alerts.setLevel(logging.WARNING)
    log = logging.getLogger("uq_lightning")
    log.handlers, log.propagate, log.disabled = [notes, alerts], False, False
    log.setLevel(logging.INFO if rank == 0 else logging.ERROR)
    with warnings.catch_warnings():
        for hint in _HINTS:
            warnings.filterwarnings("ignore", f"(?s).*{hint}")
        yield


_HINTS = (
    "does not have many workers",
    "is smaller than the logging interval",
    "resuming from a checkpoint that ended",  # the batches are a function of the step
    "callbacks used to create the checkpoint",  # those of 0.2 had states; the run's folder refuses other callbacks
    "module\\(s\\) in eval mode",
    "`srun` command is available",
    "LeafSpec",
    "could be decompression bomb",  # Pillow's, from half of the limit on pixels
    "Grad strides do not match",
)
