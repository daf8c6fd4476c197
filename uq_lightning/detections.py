"""What a multi-label classifier said about a set of images."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit

from uq_lightning.core.errors import InputError
from uq_lightning.predictions import Predictions
from uq_lightning.records import LabelledRows


@dataclass(frozen=True, kw_only=True)
class Detections(LabelledRows):
    """One row for each image, and in each `[N, K]` array one column for each finding. A masked label is −1.

    Attributes:
        log_odds: After any calibration step.
        one_pass: The same from one plain pass.
        spreads: The draws' `iqr` and `mutual_information`.
        doubted: Which findings a referral rule leaves to a person. An image with any is referred.
        sets: Whether each finding is in the image's set, once a conformal step has been applied.
        screening: For each finding, the table that `Predictions.screening` is.
    """

    names: tuple[str, ...]
    log_odds: np.ndarray
    one_pass: np.ndarray
    spreads: dict[str, np.ndarray] = field(default_factory=dict)
    ranked_by: str = "margin"
    doubted: np.ndarray | None = None
    sets: np.ndarray | None = None
    screening: dict[str, pd.DataFrame] | None = None

    @property
    def probs(self) -> np.ndarray:
        return expit(self.log_odds.astype(np.float64))

    @property
    def uncertainty(self) -> np.ndarray:
        """That of the image's least certain finding."""
        return np.max([self.finding(number).uncertainty for number in range(len(self.names))], 0)

    def finding(self, number: int) -> Predictions:
        """One finding as a record of two classes, absent and present. Leave out its masked rows before any figure."""
        refer = None if self.doubted is None else self.doubted[:, number]
        for mask in (self.unfamiliar, self.blank):
            if mask is not None and mask.any():
                refer = mask if refer is None else refer | mask
        return Predictions(
            _two_classes(self.log_odds[:, number]),
            self.ids,
            None if self.labels is None else self.labels[:, number],
            self.groups,
            _two_classes(self.one_pass[:, number]),
            self.scores | {name: values[:, number] for name, values in self.spreads.items()},
            self.ranked_by,
            refer,
            columns=self.columns,
            unfamiliar=self.unfamiliar,
            another_site=self.another_site,
            blank=self.blank,
            screening=None if self.screening is None else self.screening[self.names[number]],
        )

    def patients(self) -> pd.DataFrame:
        """The rows of `patients.csv`: one for each patient and finding."""
        if self.screening is None:
            raise InputError("A decision for each patient needs a model with a screening rule: screening=sensitivity.")
        return pd.concat(map(self._patients_of, range(len(self.names))), ignore_index=True)

    def _patients_of(self, number: int) -> pd.DataFrame:
        """`has_disease` is empty for a patient whose every label is masked."""
        record = self.finding(number)
        table = record.patients().assign(finding=self.names[number])
        if record.labels is not None:
            keys, labelled = table.filter(["patient", "visit"]), record.select(record.labels >= 0).patients()
            known = keys.merge(labelled.reindex(columns=keys.columns, fill_value=""), how="left", indicator=True)
            table["has_disease"] = table["has_disease"].astype("Int64").where(known["_merge"] == "both")
        return table


def _two_classes(log_odds: np.ndarray) -> np.ndarray:
    return log_expit(np.column_stack([-log_odds, log_odds]).astype(np.float64))
