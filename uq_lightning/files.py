"""Writing files so that a reader never sees half of one, and finding those of a sweep."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from uq_lightning.errors import InputError

# What a spreadsheet would run as a formula. A plain negative number is harmless, and may be a class.
FORMULA = r"^(?![+-]\d+(?:\.\d+)?\Z)(?=\s*[=+\-@])"


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once the block ends well. Until then any earlier file stays whole."""
    # Beside the target, because a rename is atomic only within one filesystem.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"{path} could not be written: {error.strerror or error}. Any earlier one is kept.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def is_run(folder: Path) -> bool:
    return (folder / "config.yaml").exists() or (folder / "metrics.json").exists()


def sweep_jobs(folder: Path) -> list[Path]:
    """The jobs' folders, begun or not. A run's own folder has none."""
    jobs = [] if is_run(folder) else [job for job in folder.glob("*/") if job.name.isdigit() or is_run(job)]
    return sorted(jobs, key=lambda job: (len(job.name), job.name))


def require_no_run(folder: Path) -> None:
    """Keep anything else from replacing a training run's figures."""
    if (folder / "config.yaml").exists() or (folder / "model.pt").exists():
        raise InputError(f"{folder} holds a training run, whose files would be replaced. Choose another output_dir.")


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text through `replacing`."""
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
