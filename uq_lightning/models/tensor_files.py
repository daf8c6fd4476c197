"""Writing and reading `torch.save` files. Reading never runs code, even for a training script's own checkpoint."""

import io
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import replacing


def write_tensors(content: dict[str, Any], path: Path) -> None:
    serialised = serialise(content)
    with replacing(path) as file:
        file.write(serialised)


def serialise(content: dict[str, Any]) -> memoryview:
    buffer = io.BytesIO()
    torch.save(content, buffer)  # on a file, it would report a full disk as a failed assertion
    return buffer.getbuffer()


def read_tensors(path: Path) -> Any:
    """Read a file of `torch.save`, and refuse one that holds more than tensors and plain containers."""
    if not path.is_file():
        raise InputError(f"The file {path} does not exist.")
    try:
        _check_crcs(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} was not opened: it is not a file of plain tensors, and could run code.") from error
    except PermissionError:
        raise
    except Exception as error:  # a damaged file can fail in any part of the unpickler
        raise InputError(f"{path} is damaged, cut short, or not a PyTorch file.") from error


def _check_crcs(path: Path) -> None:
    """Verify the archive's checksums, which `torch.load` does not. A file saved without them has zeros."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for member in (member for member in archive.infolist() if member.CRC):
                with archive.open(member) as file:
                    while file.read(2**22):  # it raises BadZipFile at the end
                        pass


def read_any_checkpoint(path: Path) -> Any:
    """Read a file of `torch.save`. Whatever is not a tensor or a plain container becomes an empty stand-in."""
    try:
        return read_tensors(path)
    except InputError:
        if not zipfile.is_zipfile(path):  # cut short, or from before PyTorch 1.6
            raise
    try:
        with zipfile.ZipFile(path) as archive:
            return _TensorsOnly(archive).load()
    except Exception as error:  # a damaged file can fail in any part of the unpickler
        raise InputError(f"{path} is damaged, or not a checkpoint of torch.save.") from error


class _StandIn:
    """Takes the place of every class and function that a file names, and of all that they would make."""

    __slots__ = ()

    def __init__(self, *arguments: object, **options: object) -> None: ...

    def __call__(self, *arguments: object) -> "_StandIn":
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


class _TensorsOnly(pickle.Unpickler):
    """An unpickler that imports nothing, and calls nothing that the file names.

    `torch.load(weights_only=True)` with stand-ins under `safe_globals` would refuse checkpoints that users have. It
    sets no item on a stand-in, so a `defaultdict`, an `EasyDict` or Lightning's `AttributeDict` costs the whole file;
    and a stand-in that makes a plain dict fails on NumPy's scalars instead. It cannot read `pickle_protocol=4` or 5.
    Its list of allowed names is also the whole process's.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive, self.folder = archive, archive.namelist()[0].partition("/")[0]
        self.storages: dict[str, Tensor] = {}
        if f"{self.folder}/byteorder" in archive.namelist() and archive.read(f"{self.folder}/byteorder") != b"little":
            raise ValueError("big-endian")
        super().__init__(archive.open(f"{self.folder}/data.pkl"))

    def find_class(self, module: str, name: str) -> Any:
        # Functions and classes are made afresh, because a pickle can set attributes on what it is given.
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: Tensor.as_strided(storage, size, stride, offset)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name.endswith("Storage"):
            return name
        return type("StandIn", (_StandIn,), {"__slots__": ()})

    def persistent_load(self, saved: tuple[str, object, str, str, int]) -> Tensor:
        _, kind, key, _, _ = saved
        if key not in self.storages:
            content = bytearray(self.archive.read(f"{self.folder}/data/{key}"))
            dtype = torch.serialization.StorageType(kind).dtype if isinstance(kind, str) else torch.uint8
            self.storages[key] = torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)
        return self.storages[key]


def state_dict_in(content: Any) -> dict[str, Tensor] | None:
    """The content itself, or the state dict under one of the keys that training scripts usually give it."""
    nested = map(content.get, ("state_dict", "model_state_dict", "model", "net")) if isinstance(content, dict) else ()
    for state in (content, *nested):
        if isinstance(state, dict) and all(type(key) is str and isinstance(state[key], Tensor) for key in state):
            return state
    return None
