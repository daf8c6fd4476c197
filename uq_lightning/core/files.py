"""Writing files so that none is lost and a reader never sees half of one, and finding those of a sweep.

An export copies this file, so it uses the standard library alone.
"""

import csv
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.staging import Staging

# What a spreadsheet would run as a formula. A plain negative number is harmless, and may be a class.
FORMULA = r"^(?![+-]\d+(?:\.\d+)?\Z)(?=\s*[=+\-@])"
LEDGER = ".uq-written"  # a line of JSON for each time that results were written to its folder


class Hashed(str):
    """A file's `digest_of`, which stands in for the file wherever that is taken again."""


@contextmanager
def replacing(path: Path, *, durable: bool = True, private: bool = False) -> Iterator[BinaryIO]:
    """Write a file atomically: it takes `path`'s place only if the block ends without an error."""
    # Beside the target, because a rename is atomic only within one filesystem.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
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
    """The folders of a sweep's jobs, begun or not. A single run's folder has none."""
    jobs = [] if is_run(folder) else [job for job in folder.glob("*/") if job.name.isdigit() or is_run(job)]
    return sorted(jobs, key=lambda job: (len(job.name), job.name))


def require_no_run(folder: Path) -> None:
    """Refuse an output folder that holds a training run, whose metrics would be replaced."""
    if (folder / "config.yaml").exists() or (folder / "model.pt").exists():
        raise InputError(f"{folder} holds a training run, whose files would be replaced. Choose another output_dir.")


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text through `replacing`."""
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


class Outputs:
    """The files that a command writes into a folder. It replaces only those that it wrote for the same input.

    Making one refuses a folder in which any of `names` is someone else's file, has been edited since it was written,
    or was written for other input.

    Args:
        names: The files that will be written. They take their places in this order, after any others in the draft.
        remedy: The end of a refusal.
        inputs: What the results depend on, each under a word that a refusal can use. See `digest_of`.
    """

    def __init__(
        self, folder: Path, names: Iterable[str], remedy: str = "Choose another output_dir.", **inputs: object
    ) -> None:
        self.folder, self.names, self.remedy = folder, list(names), remedy
        self._inputs: dict[str, str] = {}
        self.depend_on(**inputs)

    def depend_on(self, **inputs: object) -> None:
        """Add inputs on which the results depend, and check the folder again."""
        self._inputs |= {name: digest_of(value) for name, value in inputs.items()}
        self._require_ours(self.names)

    def staging(self, ids: Iterable[str], kinds: Sequence[str], prefix: str = "") -> Staging:
        """A staging folder for these images' PNG files, which join `names`. Call it once all input is known."""
        staging = Staging(self.folder / f".pictures-{digest_of(self._inputs)[:16]}", ids, kinds, prefix)
        self.names[:0] = staging.names
        self._require_ours(staging.names)
        return staging

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Give an empty draft folder, whose files move into place if the block ends without an error."""
        self.folder.mkdir(parents=True, exist_ok=True)
        prefix = f".draft-{digest_of(self._inputs)[:16]}-"
        for left in self.folder.glob(f"{prefix}*"):  # by this same command, when it was killed
            shutil.rmtree(left, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=prefix) as name:
            draft = Path(name)
            yield draft
            place = {name: number for number, name in enumerate(self.names)}
            written = [path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()]
            self._require_ours(written)  # one may have appeared during the work
            self.record(draft, written)  # before they move, so that a stop at any moment leaves only known files
            for name in sorted(written, key=lambda name: place.get(name, -1)):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).replace(self.folder / name)

    def record(self, source: Path, names: Iterable[str]) -> None:
        """Enter these files, as they are in `source`, in the ledger."""
        entry = {"inputs": self._inputs, "files": {name: digest_of(source / name) for name in names}}
        if entry not in _ledger(self.folder):
            with (self.folder / LEDGER).open("ab") as file:
                file.write(b"\n" + json.dumps(entry).encode())  # a line that was cut short must not spoil this one
                file.flush()
                os.fsync(file.fileno())

    def _require_ours(self, names: Iterable[str]) -> None:
        entries = _ledger(self.folder)
        for name in names:
            if not os.path.lexists(path := self.folder / name):
                continue
            content, named = digest_of(path), [entry for entry in entries if name in entry["files"]]
            differing = [
                [key for key, value in self._inputs.items() if entry["inputs"].get(key) != value]
                for entry in named
                if entry["files"][name] == content
            ]
            if [] in differing:
                continue
            if differing:
                cause = f"is the result of other input (not the same {listing(differing[-1])})"
            else:
                cause = "has changed since it was written" if named else "is not known to be a result of this command"
            raise InputError(f"{path} {cause}, and would be replaced. {self.remedy}")


def _ledger(folder: Path) -> list[dict[str, Any]]:
    ledger, entries = folder / LEDGER, []
    for line in ledger.read_bytes().splitlines() if ledger.is_file() else ():
        with suppress(KeyError, TypeError, ValueError):
            entry = json.loads(line)
            entries.append({key: dict(entry[key]) for key in ("inputs", "files")})
    return entries


def is_marked(file: Path) -> bool:
    """Whether this package wrote a CSV file, judged by the stamp in its rows or by its folder's ledger."""
    if is_stamped(file):
        return True
    listed = {entry["files"].get(file.name) for entry in _ledger(file.parent)} - {None}
    return bool(listed) and digest_of(file) in listed


def is_stamped(file: Path) -> bool:
    """Whether the first row of a CSV file names its model as `stamp` does."""
    with suppress(OSError, csv.Error), file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        return bool(re.fullmatch("sha256:[0-9a-f]{12}", next(csv.DictReader(text), {}).get("model") or ""))
    return False


def model_name(file: Path | Hashed) -> str:
    """A model file's name in results: the start of its SHA-256, in a form that no spreadsheet rewrites."""
    return f"sha256:{digest_of(file)[:12]}"


def stamp(model: str) -> dict[str, str]:
    """The columns by which a row of results names its model and its time."""
    return {"model": model, "time": datetime.now(UTC).isoformat(timespec="milliseconds")}


def sha256_of(path: Path) -> bytes:
    """Hash a file's bytes. `hashlib.file_digest` clears a buffer first, which for a small file takes far longer."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**16):
            digest.update(block)
    return digest.digest()


def digest_of(value: Any) -> str:
    """A hash of plain values, arrays and containers of them, in which a `Path` stands for its file's bytes."""
    if isinstance(value, Hashed):
        return value
    if isinstance(value, Path):
        with suppress(OSError):
            if value.is_file():
                return sha256_of(value).hex()
        return "unreadable"
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        value = sorted((str(key), digest_of(each)) for key, each in value.items())
    elif isinstance(value, list | tuple):
        value = [digest_of(each) for each in value]
    return hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()
