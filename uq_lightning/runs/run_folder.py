"""A training run's folder: who may write to it, and whether the run is new, unfinished or finished."""

import json
import os
import platform
import re
import subprocess
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import filelock
import yaml

import uq_lightning
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import LEDGER, Outputs, write_text
from uq_lightning.posthoc.step import Step
from uq_lightning.report.earlier import DEFAULTS, kept_defaults
from uq_lightning.report.runs import changed_settings, deciding, read_config, read_settings
from uq_lightning.report.tables import patient_files, report_files
from uq_lightning.runs.splits import HELD_OUT

# What may change when a run resumes. Where training uses one of the shared keys, a copy of it is under `model`.
_AFTER_TRAINING = (
    r"(posthoc|calibration|referral|sets|familiarity|screening|predictor|evaluations|inference|by|corruptions|radii"
    r"|keep_seen|sigma|augmentation|classes\.titles|trainer\.(max_time|log_every_n_steps))\b"
)
# What earlier releases guessed, and may have to be told to resume. The checkpoint refuses other images or labels.
_SETTLING = r"classes\.names|task\.separator|data\.(independent|class_level|patient_case|sheet|splits|spare_masks)"
TEACHER = "teacher"  # the folder, in a smoothing job's, of a classifier that it has trained
_PACKAGES = ("uq-lightning", "torch", "torchvision", "lightning", "timm", "hydra-core", "numpy", "pillow", "scipy")


def moved(config: dict[str, Any], folder: str) -> dict[str, Any]:
    """The config with another `output_dir`, for its logger too."""
    logger = {
        key: folder if value == config["output_dir"] else value for key, value in (config["logger"] or {}).items()
    }
    return config | {"output_dir": folder, "logger": logger or None}


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config: dict[str, Any]
    is_fold: bool = False  # whose results are only a step on the way, and are made again if a rule has changed

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    def saved_at(self) -> int | None:
        """When the run, its teacher or any of its folds last saved."""
        saved = (self.checkpoint, *self.path.glob("folds/*/checkpoints/last.ckpt"))
        saved += (self.path / TEACHER / "checkpoints" / "last.ckpt",)
        return max((path.stat().st_mtime_ns for path in saved if path.exists()), default=None)

    def of_fold(self, name: str) -> Self:
        """A fold's own run, inside this one's folder."""
        path = self.path / "folds" / quote(name, safe="").replace(".", "%2E")
        config = moved(self.config, str(path)) | {"split": self.config["split"] | {"fold": name}}
        return replace(self, path=path, config=config, is_fold=True)

    def finished(self) -> bool:
        """Whether this very run has finished here. A folder that holds anything else of worth is refused."""
        if not self._is_begun():
            return False
        theirs, ours = read_settings(self.path), deciding(self.config)
        changed, has_results = changed_settings(theirs, ours), (self.path / "metrics.json").exists()
        if has_results and not self.is_fold:
            at_odds = changed
        elif has_results or self.checkpoint.exists():
            at_odds = [key for key in changed if not re.match(_AFTER_TRAINING, key)]
            at_odds = [key for key in at_odds if key in theirs or not re.fullmatch(_SETTLING, key)]
        else:
            at_odds = []  # nothing was saved that could be lost
        if at_odds:
            differences = listing((f"{key} ({theirs.get(key)} there, {ours.get(key)} here)" for key in at_odds), 4)
            raise InputError(f"{self.path} holds a run with other settings: {differences}. Choose another output_dir.")
        return has_results and not changed

    def require_free(self, steps: Iterable[Step] = (), pictures: Iterable[str] = ()) -> None:
        """Refuse a finished run, and any file in the results' way that is not this run's own."""
        if self.finished():
            raise InputError(
                f"{self.path} holds a finished run, which is never overwritten. Choose another output_dir."
            )
        if not self.is_fold:
            self.outputs(steps, pictures)

    def outputs(self, steps: Iterable[Step], pictures: Iterable[str] = (), **inputs: Any) -> Outputs:
        """The results of a model with these post-hoc steps."""
        charts = (*self.path.glob("charts/test/**/*.png"), *self.path.glob("charts/train/curve_*.png"))
        names = [*pictures, "provenance.pt", "model.pt", *(f"{name}_predictions.csv" for name in HELD_OUT)]
        names += [path.relative_to(self.path).as_posix() for path in charts]
        names += ["patients.csv"] if self.config.get("screening") else []
        names += [*patient_files(self.path, steps, "calibration_"), *report_files(self.path, steps)]
        if self._edition() == 1 and (self.path / "model.pt").exists() and not (self.path / LEDGER).exists():
            # Release 0.1 kept no ledger, and wrote model.pt first of their results.
            since = (self.path / "model.pt").stat().st_mtime_ns
            own = [name for name in names if (path := self.path / name).exists() and path.stat().st_mtime_ns >= since]
            Outputs(self.path, (), command="uq-train", images=self._environment().get("data")).record(self.path, own)
        return Outputs(self.path, names, command="uq-train", **inputs)

    def earlier_defaults(self, changed: Collection[str]) -> dict[str, Any]:
        """By dotted key, the defaults, less those `changed`, to put back for an earlier release's work here."""
        for path in (self.path, *sorted(self.path.glob("folds/*/"))):
            part = replace(self, path=path)
            if part._edition() < DEFAULTS and (part.saved_at() or (path / "metrics.json").exists()):
                return kept_defaults(read_config(path), self.config, changed, part._edition())
        return {}

    def _edition(self) -> int:
        """Of the defaults that the run began with."""
        return self._environment().get("defaults", 1) if self._is_begun() else DEFAULTS

    def _is_begun(self) -> bool:
        """A config.yaml is a run's only beside its environment.json, which is written first."""
        own = ("environment.json", "config.yaml", "checkpoints/last.ckpt")
        found = [name for name in own if os.path.lexists(self.path / name)]
        if not self._environment().get("run_id"):
            found += [f"charts/{path.name}" for path in self.path.glob("charts/val")]
        elif "config.yaml" in found or found == ["environment.json"]:
            return "config.yaml" in found
        if found:
            raise InputError(f"{self.path} already holds {listing(found)}. Choose another output_dir.")
        return False

    def _environment(self) -> dict[str, Any]:
        with suppress(OSError, TypeError, ValueError):
            return dict(json.loads((self.path / "environment.json").read_bytes()))
        return {}

    @contextmanager
    def claimed(
        self, circumstances: dict[str, Any], steps: Iterable[Step] = (), pictures: Iterable[str] = ()
    ) -> Iterator[str]:
        """Hold the folder against other jobs, record the config and the environment, and give the run's id."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock", timeout=0).acquire()
        except filelock.Timeout:
            raise InputError(f"Another job is running in {self.path}.") from None
        with lock:
            self.require_free(steps, pictures)
            (self.path / "metrics.json").unlink(missing_ok=True)  # a fold's, under another rule
            for partial in (*self.path.glob(".*.partial"), *self.checkpoint.parent.glob(".*.partial")):
                partial.unlink()  # left by a job that was killed while it wrote
            versions = {"python": platform.python_version()} | dict(_versions())
            run_id = self._environment().get("run_id") or uuid.uuid4().hex[:16]
            environment = {"run_id": run_id, "defaults": self._edition(), "commit": _commit(), "versions": versions}
            write_text(self.path / "environment.json", json.dumps(environment | circumstances, indent=2) + "\n")
            file = self.path / "config.yaml"
            if not file.exists() or yaml.safe_load(file.read_bytes()) != self.config:  # it may have a user's remarks
                write_text(file, yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True))
            yield run_id


def _versions() -> Iterator[tuple[str, str]]:
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # a run on another network can do without timm
            yield name, metadata.version(name)


def _commit() -> str | None:
    """The commit of uq-lightning itself: from its checkout, or as pip recorded it when installing from a git URL."""
    root = Path(uq_lightning.__file__).parents[1]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    origin = json.loads(metadata.distribution("uq-lightning").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")
