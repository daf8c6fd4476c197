"""A training run's folder: who may write to it, and whether the run is new, unfinished or finished."""

import json
import platform
import re
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import filelock
import yaml

import uq_lightning
from uq_lightning.errors import InputError, listing
from uq_lightning.files import write_text
from uq_lightning.report.runs import changed_settings, deciding, read_settings

_RESULTS = ("model.pt", "metrics.json", "predictions.csv", "scores.csv", "report.html", "checkpoints/last.ckpt")
# What may change when a run resumes. Where training uses one of the shared keys, a copy of it is under `model`.
_AFTER_TRAINING = (
    r"(posthoc|calibration|referral|sets|familiarity|screening|predictor|evaluations|inference|by|corruptions|radii"
    r"|sigma|augmentation|classes\.titles|trainer\.(max_time|log_every_n_steps))\b"
)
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
        """When the run, or any of its folds, last saved."""
        saved = (self.checkpoint, *self.path.glob("folds/*/checkpoints/last.ckpt"))
        return max((path.stat().st_mtime_ns for path in saved if path.exists()), default=None)

    def of_fold(self, name: str) -> Self:
        """A fold's own run, inside this one's folder."""
        path = self.path / "folds" / quote(name, safe="").replace(".", "%2E")
        config = moved(self.config, str(path)) | {"split": self.config["split"] | {"fold": name}}
        return replace(self, path=path, config=config, is_fold=True)

    def finished(self) -> bool:
        """Whether this very run has finished here. A folder that holds anything else of worth is refused."""
        if not (self.path / "config.yaml").exists():
            others = [name for name in _RESULTS if (self.path / name).exists()]
            if others:
                raise InputError(f"{self.path} already holds {listing(others)}. Choose another output_dir.")
            return False
        theirs, ours = read_settings(self.path), deciding(self.config)
        changed, has_results = changed_settings(theirs, ours), (self.path / "metrics.json").exists()
        if has_results and not self.is_fold:
            at_odds = changed
        elif has_results or self.checkpoint.exists():
            at_odds = [key for key in changed if not re.match(_AFTER_TRAINING, key)]
        else:
            at_odds = []  # nothing was saved that could be lost
        if at_odds:
            differences = listing((f"{key} ({theirs.get(key)} there, {ours.get(key)} here)" for key in at_odds), 4)
            raise InputError(f"{self.path} holds a run with other settings: {differences}. Choose another output_dir.")
        return has_results and not changed

    def require_unfinished(self) -> None:
        if self.finished():
            raise InputError(
                f"{self.path} holds a finished run, which is never overwritten. Choose another output_dir."
            )

    @contextmanager
    def claimed(self, circumstances: dict[str, Any]) -> Iterator[str]:
        """Hold the folder against other jobs, record the config and the environment, and give the run's id."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock", timeout=0).acquire()
        except filelock.Timeout:
            raise InputError(f"Another job is running in {self.path}.") from None
        with lock:
            self.require_unfinished()
            (self.path / "metrics.json").unlink(missing_ok=True)  # a fold's, under another rule
            for partial in (*self.path.glob(".*.partial"), *self.checkpoint.parent.glob(".*.partial")):
                partial.unlink()  # left by a job that was killed while it wrote
            written = {key: value for key, value in self.config.items() if key != "given"}
            write_text(self.path / "config.yaml", yaml.safe_dump(written, sort_keys=False, allow_unicode=True))
            versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _PACKAGES}
            record = self.path / "environment.json"
            earlier = json.loads(record.read_bytes()) if record.exists() else {}
            run_id = earlier.get("run_id") or uuid.uuid4().hex[:16]
            environment = {"run_id": run_id, "commit": _commit(), "versions": versions, **circumstances}
            write_text(record, json.dumps(environment, indent=2) + "\n")
            yield run_id


def _commit() -> str | None:
    """The commit of uq-lightning itself: from its checkout, or as pip recorded it when installing from a git URL."""
    root = Path(uq_lightning.__file__).parents[1]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    origin = json.loads(metadata.distribution("uq-lightning").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")
