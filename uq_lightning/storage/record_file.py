"""A record in a file of tensors and plain containers, so that finished work need not be done again."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from uq_lightning.core.errors import InputError
from uq_lightning.core.record import Record
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.models.tensor_files import read_tensors, write_tensors
from uq_lightning.storage.saving import FORMAT_VERSION, is_ours


def save_record(record: Record, path: Path) -> None:
    plain = {each.name: _plain(getattr(record, each.name)) for each in fields(record) if each.name != "task"}
    write_tensors({"format_version": FORMAT_VERSION, "record": describe(record.task), "fields": plain}, path)


def load_record(path: Path) -> Record:
    content = read_tensors(path)
    if not is_ours(content, path) or not isinstance(content.get("record"), dict):
        raise InputError(f"{path} is not a record that this release reads.")
    own = {name: _restored(value) for name, value in content["fields"].items()}
    return Record(rebuild(content["record"]), **own)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return {"table": {name: _plain(value[name].to_numpy()) for name in value}, "rows": len(value)}
    if isinstance(value, dict):
        return {"items": {name: _plain(each) for name, each in value.items()}}
    if isinstance(value, np.ndarray):
        return list(map(str, value)) if value.dtype.kind in "OU" else torch.tensor(value)
    return value


def _restored(plain: Any) -> Any:
    if isinstance(plain, dict) and "table" in plain:
        return pd.DataFrame({name: _restored(each) for name, each in plain["table"].items()}, range(plain["rows"]))
    if isinstance(plain, dict):
        return {name: _restored(each) for name, each in plain["items"].items()}
    if isinstance(plain, list):
        return np.array(plain, object)
    return plain.numpy() if isinstance(plain, torch.Tensor) else plain
