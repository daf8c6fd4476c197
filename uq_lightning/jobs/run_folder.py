"""A training run's folder: who may write to it, and whether the run is new, unfinished or finished."""

import json
import platform
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import yaml

import uq_lightning
from uq_lightning.errors import InputError, listing
from uq_lightning.files import write_text
from uq_lightning.report.runs import changed_settings, deciding, read_settings

_RESULTS = ("model.pt", "metrics.json", "predictions.csv", "scores.csv", "report.html", "checkpoints")
_PACKAGES = ("uq-lightning", "torch", "torchvision", "lightning", "timm", "hydra-core", "numpy", "pillow", "scipy")


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config: dict[str, Any]

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    def saved_at(self) -> int | None:
        return self.checkpoint.stat().st_mtime_ns if self.checkpoint.exists() else None

    def finished(self) -> bool:
        """Whether this very run has finished here. A folder that holds anything else is refused."""
        if not (self.path / "config.yaml").exists():
            if others := [name for name in _RESULTS if (self.path / name).exists()]:
                raise InputError(f"{self.path} already holds {listing(others)}. Choose another output_dir.")
            return False
        theirs, ours = read_settings(self.path), deciding(self.config)
        changed = changed_settings(theirs, ours)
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
    def claimed(self, hardware: dict[str, Any]) -> Iterator[str]:
        """Hold the folder against other jobs, record the config and the environment, and give the run's id."""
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
            record = self.path / "environment.json"
            earlier = json.loads(record.read_bytes()) if record.exists() else {}
            run_id = earlier.get("run_id") or uuid.uuid4().hex[:16]
            environment = {"run_id": run_id, "commit": _commit(), "versions": versions, **hardware}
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
