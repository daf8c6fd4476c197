"""Reading the folders that the commands have written."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol, Self, cast, runtime_checkable

import pandas as pd
import yaml

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import is_run, sweep_jobs
from uq_lightning.core.metric_spec import PER_IMAGE, MetricSpec
from uq_lightning.evaluations.saved import ResultFolder, SavedMetrics, if_complete
from uq_lightning.metrics.influence import of_mean
from uq_lightning.report.earlier import meaning
from uq_lightning.tasks.known import known_tasks

_FREE = ("output_dir", "cache", "workers", "logger", "imports", "max_blank", "name")
_PUBLIC_DATA = tuple(f"uq_lightning.data.{name}" for name in ("Digits", "MNIST", "CIFAR10", "Toy"))


def deciding(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that can change a run's result, by their dotted keys, alike for every release."""
    free = (*_FREE, "network", "preprocessing") if config.get("checkpoint") else _FREE  # it brings its own
    return meaning({key: value for key, value in config.items() if key not in free})


def changed_settings(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    return [key for key in sorted(first | second) if first.get(key) != second.get(key)]


def read_config(folder: Path) -> dict[str, Any]:
    with suppress(ValueError, yaml.YAMLError):
        if isinstance(config := yaml.safe_load((folder / "config.yaml").read_bytes()), dict) and config:
            return config
    raise InputError(f"{folder} holds a config.yaml that is not a run's.")


def read_settings(folder: Path) -> dict[str, Any]:
    return deciding(read_config(folder))


@runtime_checkable
class RecognisesFolders(Protocol):
    """A task that can tell its own folders of results by their files."""

    title: str
    metrics: Mapping[str, MetricSpec]

    def saved_names(self, run: ResultFolder) -> tuple[str, ...] | None:
        """The names of the outputs in a folder of results, or None if it is not one of this task."""


@runtime_checkable
class Compared(RecognisesFolders, Protocol):
    """A task whose metrics `uq-compare` computes again from the files, beyond those that are means over images."""

    def saved_metrics(self, run: ResultFolder) -> SavedMetrics:
        """The metrics of a folder that `saved_names` has recognised, with each image's influence on them."""


@dataclass(frozen=True)
class Run(ResultFolder):
    """A folder of results, as `uq-compare` reads it."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "metrics.json"
        try:
            metrics = dict(json.loads(path.read_bytes())) if path.exists() else None
        except (TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged.") from error
        return cls(folder, read_settings(folder) if (folder / "config.yaml").exists() else None, metrics)

    @cached_property
    def per_image(self) -> pd.DataFrame:
        """Each image's value of each metric, where the task has left them in `scores.csv`."""
        table = self.table("scores.csv", "id", lambda column: column.startswith(PER_IMAGE))
        return table.rename(columns=lambda column: column.removeprefix(PER_IMAGE))

    @cached_property
    def task(self) -> RecognisesFolders | None:
        """The task that recognises these files. A folder names no task, and must not make a user's code run."""
        tasks = (cast(RecognisesFolders, task) for task in known_tasks() if isinstance(task, RecognisesFolders))
        return next((task for task in tasks if task.saved_names(self) is not None), None)

    @cached_property
    def name(self) -> str | None:
        """The `name` of its config."""
        name = self.settings and read_config(self.folder).get("name")
        return str(name) if name else None

    @property
    def is_public(self) -> bool:
        """Whether its data is one of the public sets, which show no patient and may be shown to anyone."""
        return (self.settings or {}).get("data._target_") in _PUBLIC_DATA

    @property
    def kind(self) -> str:
        """The heading under which a comparison lists it."""
        if any(key.startswith("test/certified_accuracy") for key in self.metrics or ()):
            return "Certified classifiers"
        return f"{self.task.title.removeprefix('a ').capitalize()}s" if self.task else "Other models"

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the model's outputs, such as its classes."""
        return (self.task and self.task.saved_names(self)) or ()

    def saved_metrics(self) -> SavedMetrics:
        """The metrics that can be computed again from the files, with each image's influence on them."""
        if not self.per_image.empty:
            truth = pd.util.hash_pandas_object(self.labels)
            for key, values in self.per_image.reindex(truth.index).items():
                measured = values.notna()  # an evaluation with `max_images` leaves the other rows empty
                yield str(key), truth[measured], partial(if_complete, of_mean, values[measured])
        if isinstance(self.task, Compared):
            yield from self.task.saved_metrics(self)

    @cached_property
    def test(self) -> dict[str, str]:
        """Hashes of the test images, the classes and the labels. Empty until the run has finished."""
        if not (self.metrics and len(self.labels)):
            return {}
        labels = self.labels.to_numpy().tolist()
        parts = {"test images": self.labels.index, "classes": self.names, "labels": labels}
        return {name: hashlib.sha256(ascii(list(part)).encode()).hexdigest() for name, part in parts.items()}

    @cached_property
    def learnt_from(self) -> str | None:
        """A hash of its training images and labels. The first release wrote none."""
        path = self.folder / "environment.json"
        try:
            return json.loads(path.read_bytes()).get("data") if path.exists() else None
        except (AttributeError, ValueError) as error:
            raise InputError(f"{path} is damaged.") from error


def find_runs(paths: Iterable[Path]) -> list[Run]:
    """The runs at these paths, each of which is a run or a sweep. A run that is named twice counts once."""
    folders: dict[Path, Path] = {}
    for path in paths:
        runs = [path] if is_run(path) else sweep_jobs(path)
        if not runs:
            raise InputError(f"{path} is neither a run's folder nor that of a sweep with jobs.")
        folders |= {folder.resolve(): folder for folder in runs}
    return list(map(Run.read, folders.values()))
