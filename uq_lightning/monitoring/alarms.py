"""What is watched in a stream of cases, and what an alarm says."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from uq_lightning.metrics.martingale import ANY_CHANGE, LARGE_RISE, Evidence, watch
from uq_lightning.monitoring.cases import Cases

Values = tuple[np.ndarray, np.ndarray]  # the positions of the cases that count as evidence, and a value for each

_TO_TELL = 20  # patients since a change, by which another site's images would have shown


class Watch(NamedTuple):
    """The `evidence` in one series of values, each known at a position among the cases of one finding."""

    title: str
    is_of_images: bool
    false_alarms: float
    positions: np.ndarray
    evidence: Evidence

    @property
    def alarm(self) -> int | None:
        return None if self.evidence.alarm is None else int(self.positions[self.evidence.alarm])

    @property
    def since(self) -> int:
        """A pair begins just after the pair before it."""
        return int(self.positions[self.evidence.since - 1]) + 1 if self.evidence.since else 0


@dataclass(frozen=True)
class Alarms:
    """The `watches` share the rate of false alarms. Half goes to those of the images, if there are any."""

    cases: pd.DataFrame
    watches: list[Watch]
    sees_features: bool

    @classmethod
    def of(cls, reference: Cases, stream: Cases, false_alarms: float) -> "Alarms":
        findings = list(dict.fromkeys(reference.table["finding"]))
        before, since = reference.of_finding(findings[0]), stream.of_finding(findings[0])
        of_images: dict[str, tuple[Values, ...]] = {}
        if before.offsets.shape[1]:
            of_images["The images' features"] = _likeness(before), _likeness(since)
        if before.table["odd"].notna().any():
            of_images["Unfamiliar or unreadable images"] = _values(before, "odd"), _values(since, "odd")
        of_scores: dict[str, tuple[Values, ...]] = {
            f"The scores for {name}" if name else "The scores": tuple(
                _values(each.of_finding(name), "score") for each in (reference, stream)
            )
            for name in findings
        }
        watches = []
        for is_of_images, series in enumerate((of_scores, of_images)):
            for title, ((_, earlier), (positions, values)) in series.items():
                rate = false_alarms / (1 + bool(of_images)) / len(series)
                evidence = watch(earlier, values, rate, LARGE_RISE if is_of_images else ANY_CHANGE)
                watches.append(Watch(title, bool(is_of_images), rate, positions, evidence))
        return cls(since.table, watches, bool(before.offsets.shape[1]) and bool(np.isfinite(since.offsets).any()))

    @property
    def first(self) -> Watch | None:
        """The watch that raised the alarm."""
        return min(
            (each for each in self.watches if each.alarm is not None), key=lambda each: each.alarm or 0, default=None
        )

    @property
    def images_moved(self) -> bool | None:
        """None where that cannot be told."""
        if any(each.alarm is not None for each in self.watches if each.is_of_images):
            return True
        is_early = self.first is not None and len(self.cases) - self.first.since < _TO_TELL
        return None if is_early or not self.sees_features else False

    @property
    def scores_moved(self) -> bool:
        return any(each.alarm is not None for each in self.watches if not each.is_of_images)

    def verdict(self) -> str:
        if (first := self.first) is None:
            return f"No alarm in {len(self.cases):,} patients."
        if self.images_moved:
            what = "The images have moved" + (", and so have the scores" if self.scores_moved else "")
            what += ", as at another camera or site. Validate the model on graded patients from since then."
        elif self.images_moved is False:
            what = (
                "Only the scores have moved, and no change of the images is seen. More or less disease does that, and "
                "so can a subtle change of equipment. Graded patients from since then would tell."
            )
        else:
            cause = "too few patients have come since" if self.sees_features else "these results hold no site features"
            what = f"The scores have moved. It is not known whether the images have: {cause}."
        return f"Alarm at {self._place(first.alarm or 0)}: a change began at about {self._place(first.since)}. {what}"

    def _place(self, position: int) -> str:
        case = self.cases.iloc[position]
        time = "" if pd.isna(case["time"]) else f", {case['time']:%Y-%m-%d %H:%M} UTC"
        return f"patient {position + 1:,} (in {case['source']}{time})"


def _values(cases: Cases, column: str) -> Values:
    positions = np.flatnonzero(cases.table["is_first"].astype(bool) & cases.table[column].notna())
    return positions, cases.table[column].to_numpy(float)[positions]


def _likeness(cases: Cases) -> Values:
    """For each pair of patients in turn, the cosine between their offsets from the known sites.

    Patients of a known site lie off it in unrelated directions, and those of another site in much the same one.
    """
    lengths = np.linalg.norm(cases.offsets, axis=1)
    positions = np.flatnonzero(cases.table["is_first"].astype(bool) & (lengths > 0))
    firsts, seconds = positions[: len(positions) // 2 * 2].reshape(-1, 2).T
    return seconds, (cases.offsets[firsts] * cases.offsets[seconds]).sum(1) / (lengths[firsts] * lengths[seconds])
