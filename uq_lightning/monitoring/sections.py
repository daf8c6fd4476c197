"""The monitor's page: the alarm, the shares over time, and sensitivity where labels have come back."""

import math

import numpy as np
import pandas as pd

from uq_lightning.evaluations.section import Headline, Lines, Metric, ReportSection, Series
from uq_lightning.metrics.intervals import proportion_interval
from uq_lightning.metrics.predictive_values import predictive_value, predictive_value_interval
from uq_lightning.monitoring.alarms import Alarms

Estimate = tuple[float, float, float]  # a value, and its lower and upper limit

_SHARES = {"positive": "Positive", "reviewed": "For review"}
_MOST_PERIODS, _IN_A_PERIOD, _MOST_POINTS = 12, 20, 2000


def alarm_section(alarms: Alarms, false_alarms: float) -> ReportSection:
    section, first = ReportSection("Alarm", verdicts=[alarms.verdict()]), alarms.first
    counts = {
        "patients": ("Patients watched", len(alarms.cases)),
        "alarm": ("Alarms", int(first is not None)),
        "alarm_at": ("Raised at patient", first and (first.alarm or 0) + 1),
        "since": ("The change began at about patient", first and first.since + 1),
        "scores_moved": ("The scores have moved", int(alarms.moved("scores"))),
        "images_moved": ("The images have moved", None if alarms.images_moved is None else int(alarms.images_moved)),
    }
    for key, (row, value) in counts.items():
        word = {None: "not known", 0: "no", 1: "yes"}.get(value, "") if key.endswith("moved") else ""
        section.add(key, Metric(value, reason=word, format=",d"), row)
    section.in_short.append(
        f"If patients go on coming as the reference's did, the chance that this monitor ever raises an alarm is at "
        f"most {100 * false_alarms:g}%, however long it watches and however often it is run."
    )
    lines = []
    for each in (each for each in alarms.watches if len(each.positions) and (each.visit < 3 or each.alarm is not None)):
        shown = np.unique(np.linspace(0, len(each.positions) - 1, _MOST_POINTS).astype(int))
        heights = each.evidence.log_values[shown] / -np.log(each.false_alarms)
        title = each.title + f", at visit {each.visit}" * (each.visit > 1)
        lines.append(Series(title, each.positions[shown] + 1, heights.clip(max=2)))
    section.charts["evidence"] = Lines(
        "Evidence of a change",
        "The logarithm of each test martingale, as a share of that which raises the alarm. It is drawn up to 2.",
        "Patients, in order of time",
        "Evidence",
        [*lines, Series("Alarm", (1, len(alarms.cases)), (1, 1), "guide")],
    )
    return section


def trend_section(reference: pd.DataFrame, cases: pd.DataFrame, finding: str) -> ReportSection:
    """The rates and scores of one finding's cases over time, in periods with equal numbers of cases."""
    section, prefix = ReportSection(f"{finding} over time" if finding else "Over time"), f"{finding}/" * bool(finding)
    count = int(np.clip(len(cases) // _IN_A_PERIOD, 1, _MOST_PERIODS))
    periods = [cases.iloc[rows] for rows in np.array_split(np.arange(len(cases)), count)]
    rows = {"reference": ("The reference", reference), "all": ("All results", cases)}
    rows |= {f"period_{number}": (_name(own), own) for number, own in enumerate(periods, 1) if count > 1}
    metrics = {key: _metrics(own) for key, (_, own) in rows.items()}
    shown = [name for name, (_, metric) in metrics["all"].items() if metric.value is not None]
    if not (reference["score"].hasnans or cases["score"].hasnans):
        shown.remove("unscored")
    for key, (row, _) in rows.items():
        for name in shown:
            title, metric = metrics[key][name]
            section.add(f"{prefix}{key}/{name}", metric, row, title, "Patients")
    of_periods = list(metrics.values())[-count:]  # a lone period is all of the results
    middles = np.array([own.index.to_numpy().mean() + 1 for own in periods])
    for name in (name for name in shown if name in (*_SHARES, "unscored", "sensitivity", "score")):
        title, own = metrics["all"][name][0], [each[name][1] for each in of_periods]
        values, *band = np.array([(each.value, *(each.interval or (None, None))) for each in own], float).T
        lines = [Series(title, middles, values, "points", band=None if name == "score" else (band[0], band[1]))]
        if (before := metrics["reference"][name][1].value) is not None:
            lines.append(Series("The reference", (1, len(cases)), (before, before), "guide"))
        caption = "" if name == "score" else "Bars are 95% intervals."
        section.charts[prefix + name] = Lines(title, caption, "Patients, in order of time", title, lines)
        if name != "score" and not finding:
            detail = "" if before is None else f"It was {metrics['reference'][name][1]} in the reference."
            section.headlines.append(Headline(title, metrics["all"][name][1], detail))
    if cases["positive"].notna().any():
        section.notes.append(_note_on_labels(cases))
    return section


def _name(cases: pd.DataFrame) -> str:
    numbers = f"{cases.index[0] + 1:,} to {cases.index[-1] + 1:,}"
    if cases["time"].isna().any():
        return f"{numbers} ({' to '.join(dict.fromkeys(cases['source'].iloc[[0, -1]]))})"
    return f"{numbers} ({' to '.join(dict.fromkeys(f'{each:%Y-%m-%d}' for each in cases['time'].iloc[[0, -1]]))})"


def _metrics(cases: pd.DataFrame) -> dict[str, tuple[str, Metric]]:
    is_unscored, is_labelled, patients = cases["score"].isna(), cases["diseased"].notna(), cases["patient"]
    return {name: (title, _share(cases[name], patients)) for name, title in _SHARES.items()} | {
        "unscored": ("Without a score", _share(is_unscored, patients)),
        # It has no interval: where disease is rare, a few patients make the mean, and a period may have none of them.
        "score": ("Mean score", Metric(None if is_unscored.all() else float(cases["score"].mean()))),
        "labelled": ("With a label", _share(is_labelled, patients) if is_labelled.any() else Metric(None)),
        "sensitivity": ("Sensitivity", _called_rightly(cases, 1)),
        "specificity": ("Specificity", _called_rightly(cases, 0)),
    }


def _share(marks: pd.Series, patients: pd.Series) -> Metric:
    known = marks.notna()
    if not known.any():
        return Metric(None)
    hits = marks[known].to_numpy(float)
    return Metric(float(hits.mean()), proportion_interval(hits, pd.factorize(patients[known])[0]), format=".1%")


def _called_rightly(cases: pd.DataFrame, kind: int) -> Metric:
    """Sensitivity for `kind` 1 or specificity for 0, corrected for verification bias. Unscored patients count as wrong.

    Labels come back mostly for the positives, which would flatter the first. So the labelled patients of each call
    stand for all who got that call (Begg and Greenes 1983). The interval joins those of each call's labels and of the
    share of the call itself (MOVER, Zou and Donner 2008).
    """
    is_kind = (cases["diseased"] == kind).astype(float).where(cases["diseased"].notna())
    is_called, is_unscored, patients = cases["positive"] == kind, cases["positive"].isna(), cases["patient"]
    if not is_kind.any() or is_unscored.all():
        return Metric(None, reason="no such patient has both a label and a call")
    if is_kind.notna().all() or is_called.nunique() == 1:
        return _share(is_called[is_kind == 1], patients[is_kind == 1])
    if any(among.any() and is_kind[among].isna().all() for among in (is_called, ~is_called & ~is_unscored)):
        return Metric(None, reason="it needs labels for both positive and other patients")

    def estimate(marks: pd.Series, among: pd.Series | slice = slice(None)) -> Estimate:
        share = _share(marks[among], patients[among])
        if share.value is None or share.interval is None:  # none of them has a label
            return float(is_kind.mean()), 0, 1
        return share.value, *share.interval

    # Each is in units of those who did not get the right call, so that the share who did enters once.
    share, low, high = estimate(is_called)
    rightly = _product((share / (1 - share), low / (1 - low), high / (1 - high)), estimate(is_kind, is_called))
    wrongly = estimate(is_kind, ~is_called & ~is_unscored)
    if is_unscored.any():
        unscored = _product(estimate(is_unscored, ~is_called), estimate(is_kind, is_unscored))
        wrongly = _sum(_product(estimate(~is_unscored, ~is_called), wrongly), unscored)
    interval = predictive_value_interval(rightly[0], rightly[1:], wrongly[0], wrongly[1:], 0.5)
    return Metric(predictive_value(rightly[0], wrongly[0], 0.5), interval, format=".1%")


def _product(first: Estimate, second: Estimate) -> Estimate:
    value = first[0] * second[0]
    below, above = (math.hypot(first[0] * second[end] - value, first[end] * second[0] - value) for end in (1, 2))
    return value, max(value - below, 0), value + above


def _sum(first: Estimate, second: Estimate) -> Estimate:
    value = first[0] + second[0]
    below, above = (math.hypot(first[end] - first[0], second[end] - second[0]) for end in (1, 2))
    return value, value - below, value + above


def _note_on_labels(cases: pd.DataFrame) -> str:
    labelled, positive = cases["diseased"].notna(), cases["positive"] == 1
    if labelled.all():
        return "Every patient has a label. Sensitivity and specificity are of the threshold, before any review."
    if not labelled.any():
        return "No labels have come back, so sensitivity is not known."
    counts = f"{(labelled & positive).sum():,} of {positive.sum():,} positive patients"
    return (
        f"Labels have come back for {counts}, and {(labelled & ~positive).sum():,} of {(~positive).sum():,} others. "
        "Sensitivity needs both, and takes each to stand for all who got the same call. So grade a random sample of "
        "the negatives, and not only those who come back with symptoms."
    )
