"""Files of tensors and plain containers, of which opening runs no code."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import replacing


def state_dict_in(content: Any) -> dict[str, Tensor] | None:
    """The content itself, or the state dict under one of the keys that training scripts usually give it."""
    nested = map(content.get, ("state_dict", "model_state_dict", "model", "net")) if isinstance(content, dict) else ()
    for state in (content, *nested):
        if isinstance(state, dict) and all(type(key) is str and isinstance(state[key], Tensor) for key in state):
            return state
    return None


def write_tensors(content: dict[str, Any], path: Path) -> None:
    serialised = serialise(content)
    with replacing(path) as file:
        file.write(serialised)


def serialise(content: dict[str, Any]) -> memoryview:
    buffer = io.BytesIO()
    torch.save(content, buffer)  # on a file, it would report a full disk as a failed assertion
    return buffer.getbuffer()


def read_tensors(path: Path) -> Any:
    """A file of `torch.save`, provided that it holds only tensors and plain containers."""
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
    """`torch.load` does not, and takes damaged bytes for weights. A file that was saved without them has zeros."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for member in (member for member in archive.infolist() if member.CRC):
                with archive.open(member) as file:
                    while file.read(2**22):  # it raises BadZipFile at the end
                        pass
