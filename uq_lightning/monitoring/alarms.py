"""What is watched in a stream of cases, and what an alarm says."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from uq_lightning.core.files import digest_of
from uq_lightning.metrics.martingale import ANY_CHANGE, LARGE_RISE, MORE_MARKS, Bet, Evidence, watch
from uq_lightning.monitoring.cases import Cases

Values = tuple[np.ndarray, np.ndarray]  # the positions of the cases that count as evidence, and a value for each
Kind = Literal["scores", "images", "unscored"]

_TO_TELL = 20  # patients since a change, by which another site's images would have shown
_BETS: dict[Kind, Sequence[Bet]] = {"scores": ANY_CHANGE, "images": LARGE_RISE, "unscored": MORE_MARKS}


class _Series(NamedTuple):
    title: str
    kind: Kind
    finding: str
    values: Callable[[Cases], Values]


class Watch(NamedTuple):
    """One test martingale: the `evidence` in a series of values, which arrive at `positions` among the cases.

    It covers one round of visits: the patients' first, or their second, and so on. That round begins at `start`.
    """

    title: str
    kind: Kind
    visit: int
    false_alarms: float
    start: int
    positions: np.ndarray
    evidence: Evidence

    @property
    def alarm(self) -> int | None:
        return None if self.evidence.alarm is None else int(self.positions[self.evidence.alarm])

    @property
    def since(self) -> int:
        """The position at which the change began. A value from a pair of cases starts just after the pair before it."""
        return int(self.positions[self.evidence.since - 1]) + 1 if self.evidence.since else self.start


@dataclass(frozen=True)
class Alarms:
    """All the test martingales of a stream. The rate of false alarms is shared equally between their kinds.

    One patient's visits are alike, so none is evidence beside another: each round of visits has watches of its own.
    The first has three quarters of the rate, and the k-th 1 / (4 k (k − 1)), which sums to the rest.
    """

    cases: pd.DataFrame
    watches: list[Watch]
    sees_features: bool

    @classmethod
    def of(cls, reference: Cases, stream: Cases, false_alarms: float) -> "Alarms":
        findings = list(dict.fromkeys(reference.table["finding"]))
        known, since = reference.of_finding(findings[0]), stream.of_finding(findings[0])
        series = [
            _Series(f"The scores for {name}" if name else "The scores", "scores", name, partial(_values, "score"))
            for name in findings
        ]
        if known.offsets.shape[1]:
            series.append(_Series("The images' features", "images", findings[0], _pair_cosines))
        if known.table["odd"].notna().any():
            series.append(_Series("Unfamiliar or unreadable images", "images", findings[0], partial(_values, "odd")))
        series.append(_Series("Patients without a score", "unscored", findings[0], _unscored))
        kinds, watches = [each.kind for each in series], []
        whose = digest_of([known.table[name].to_numpy() for name in ("patient", "score")])
        for title, kind, finding, values_of in series:
            before, later = reference.of_finding(finding), stream.of_finding(finding)
            earlier = values_of(before.select(_rounds(before)[1]))[1]
            for visit, rows in _rounds(later).items():
                share = 3 / 4 if visit == 1 else 1 / (4 * visit * (visit - 1))
                rate = share * false_alarms / len(set(kinds)) / kinds.count(kind)
                positions, values = values_of(later.select(rows))
                evidence = watch(earlier, values, rate, _BETS[kind], int(digest_of([whose, title, visit]), 16))
                watches.append(Watch(title, kind, visit, rate, int(rows[0]), rows[positions], evidence))
        return cls(since.table, watches, bool(known.offsets.shape[1]) and bool(np.isfinite(since.offsets).any()))

    def moved(self, kind: Kind) -> bool:
        return any(each.alarm is not None for each in self.watches if each.kind == kind)

    @property
    def first(self) -> Watch | None:
        """The watch that raised the alarm."""
        raised = (each for each in self.watches if each.alarm is not None)
        return min(raised, key=lambda each: each.alarm or 0, default=None)

    @property
    def images_moved(self) -> bool | None:
        """Whether the images have changed, or None where that cannot be told."""
        if self.moved("images"):
            return True
        is_early = self.first is not None and len(self.cases) - self.first.since < _TO_TELL
        return None if is_early or not self.sees_features else False

    def verdict(self) -> str:
        if (first := self.first) is None:
            return f"No alarm in {len(self.cases):,} patients."
        if self.images_moved:
            what = "The images have moved" + (", and so have the scores" if self.moved("scores") else "")
            what += ", as at another camera or site. Validate the model on graded patients from since then."
        elif not self.moved("scores"):
            what = "More patients are left without a score, and so are not screened."
        elif self.images_moved is False:
            what = (
                "Only the scores have moved, and no change of the images is seen. More or less disease does that, and "
                "so can a subtle change of equipment. Graded patients from since then would tell."
            )
        else:
            cause = "too few patients have come since" if self.sees_features else "these results hold no site features"
            what = f"The scores have moved. It is not known whether the images have: {cause}."
        if self.moved("scores") and self.moved("unscored"):
            what += " More patients are also left without a score."
        return f"Alarm at {self._place(first.alarm or 0)}: a change began at about {self._place(first.since)}. {what}"

    def _place(self, position: int) -> str:
        case = self.cases.iloc[position]
        time = "" if pd.isna(case["time"]) else f", {case['time']:%Y-%m-%d %H:%M} UTC"
        return f"patient {position + 1:,} (in {case['source']}{time})"


def _rounds(cases: Cases) -> dict[int, np.ndarray]:
    """The positions of the patients' first visits, of their second, and so on."""
    numbers = cases.table.groupby("person").cumcount() + 1
    return {int(number): rows for number, rows in numbers.groupby(numbers).indices.items()}


def _values(column: str, cases: Cases) -> Values:
    positions = np.flatnonzero(cases.table[column].notna())
    return positions, cases.table[column].to_numpy(float)[positions]


def _unscored(cases: Cases) -> Values:
    return np.arange(len(cases.table)), cases.table["score"].isna().to_numpy(float)


def _pair_cosines(cases: Cases) -> Values:
    """For each pair of patients in turn, the cosine between their offsets from the known sites.

    Patients of a known site lie off it in unrelated directions, and those of another site in much the same one.
    """
    lengths = np.linalg.norm(cases.offsets, axis=1)
    positions = np.flatnonzero(lengths > 0)
    firsts, seconds = positions[: len(positions) // 2 * 2].reshape(-1, 2).T
    return seconds, (cases.offsets[firsts] * cases.offsets[seconds]).sum(1) / (lengths[firsts] * lengths[seconds])
