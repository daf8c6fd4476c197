"""Each finding of a multi-label record as the record of a binary classifier."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import log_expit

from uq_lightning.core.record import Record
from uq_lightning.data.classes import Classes
from uq_lightning.tasks.multiclass.task import Multiclass

PRESENCE = Multiclass(Classes(("absent", "present")))
SPREADS = ("iqr", "mutual_information")


def findings(record: Record) -> dict[str, Record]:
    """Each finding as a record of two classes, absent and present. Leave out its masked rows before any metric."""
    return {name: _finding(record, number, name) for number, name in enumerate(record.names)}


def _finding(record: Record, number: int, name: str) -> Record:
    refer = None if record.doubted is None else record.doubted[:, number]
    for mask in (record.unfamiliar, record.blank):
        if mask is not None and mask.any():
            refer = mask if refer is None else refer | mask
    labels = None if record.labels is None else record.labels[:, number]
    return replace(record, task=PRESENCE, labels=labels, values=record.scores, notes=(), warnings=()).updated(
        log_probs=_two_classes(record.log_odds[:, number]),
        one_pass=_two_classes(record.one_pass[:, number]),
        refer=refer,
        screening=record.screening and record.screening[name],
        **{spread: record.values[spread][:, number] for spread in SPREADS if spread in record.values},
        **{shared: getattr(record, shared) for shared in ("unfamiliar", "another_site", "blank")},
    )


def patients(record: Record) -> pd.DataFrame:
    """A row for each patient and finding. `has_disease` is empty for a patient whose every label is masked."""
    tables = []
    for name, own in record.findings.items():
        table = own.patients().assign(finding=name)
        if own.labels is not None:
            keys, labelled = table.filter(["patient", "visit"]), own.select(own.labels >= 0).patients()
            known = keys.merge(labelled.reindex(columns=keys.columns, fill_value=""), how="left", indicator=True)
            table["has_disease"] = table["has_disease"].astype("Int64").where(known["_merge"] == "both")
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _two_classes(log_odds: np.ndarray) -> np.ndarray:
    return log_expit(np.column_stack([-log_odds, log_odds]).astype(np.float64))
