"""A training run's folder: who may write to it, and whether the run is new, unfinished or finished."""

import json
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import yaml

import uq_lightning
from uq_lightning.errors import InputError, listing
from uq_lightning.files import write_text

_RESULTS = ("model.pt", "metrics.json", "predictions.csv", "scores.csv", "report.html", "checkpoints")
_FREE = ("output_dir", "cache", "workers", "logger")  # settings that cannot change the result
_PACKAGES = ("uq-lightning", "torch", "torchvision", "lightning", "timm", "hydra-core", "numpy", "pillow", "scipy")


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config: dict[str, Any]

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    def finished(self) -> bool:
        """Whether this very run has finished here. A folder that holds anything else is refused."""
        if not (self.path / "config.yaml").exists():
            if others := [name for name in _RESULTS if (self.path / name).exists()]:
                raise InputError(f"{self.path} already holds {listing(others)}. Choose another output_dir.")
            return False
        try:
            theirs = _flat(yaml.safe_load((self.path / "config.yaml").read_text(encoding="utf-8")))
        except (AttributeError, ValueError, yaml.YAMLError) as error:
            raise InputError(
                f"{self.path} holds a config.yaml that is not a run's. Choose another output_dir."
            ) from error
        ours = _flat(self.config)
        changed = [key for key in sorted(ours | theirs) if ours.get(key) != theirs.get(key)]
        if changed:
            differences = listing((f"{key} ({theirs.get(key)} there, {ours.get(key)} here)" for key in changed), 4)
            raise InputError(f"{self.path} holds a run with other settings: {differences}. Choose another output_dir.")
        return (self.path / "metrics.json").exists()

    def require_unfinished(self) -> None:
        if self.finished():
            raise InputError(
                f"{self.path} holds a finished run, which is never overwritten. Choose another output_dir."
            )

    @contextmanager
    def claimed(self, hardware: dict[str, Any]) -> Iterator[None]:
        """Hold the folder against other jobs, and record the config and the environment."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock", timeout=0).acquire()
        except filelock.Timeout:
            raise InputError(f"Another job is running in {self.path}.") from None
        with lock:
            self.require_unfinished()
            for partial in (*self.path.glob(".*.partial"), *self.checkpoint.parent.glob(".*.partial")):
                partial.unlink()  # left by a job that was killed while it wrote
            write_text(self.path / "config.yaml", yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True))
            versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _PACKAGES}
            environment = {"commit": _commit(), "versions": versions, **hardware}
            write_text(self.path / "environment.json", json.dumps(environment, indent=2) + "\n")
            yield


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    return pd.json_normalize({key: value for key, value in config.items() if key not in _FREE}).iloc[0].to_dict()


def _commit() -> str | None:
    """The commit of uq-lightning itself: from its checkout, or as pip recorded it when installing from a git URL."""
    root = Path(uq_lightning.__file__).parents[1]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    origin = json.loads(metadata.distribution("uq-lightning").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")
