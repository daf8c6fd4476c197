"""The cases in any model's tables of predictions, in order of time."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record
from uq_lightning.monitoring.cases import Cases, any_of
from uq_lightning.patients.examinations import Examinations, visit_headers
from uq_lightning.patients.identifiers import patient_key
from uq_lightning.posthoc.screening import ScreeningRule
from uq_lightning.runs.foreign_tables import screened
from uq_lightning.tasks.multiclass.prediction_file import IMAGE, WHEN


def of_table(path: Path, record: Record, rule: ScreeningRule | None) -> Cases:
    """A case for each visit in one table. Those with times are left for `of_tables` to put in order."""
    labels, columns = record.known_labels, record.columns
    assert columns is not None
    rows = pd.DataFrame({"patient": record.patients_or_ids})
    if rule is None:
        of_visits = {header: columns[header].tolist() for header in visit_headers(columns, None)}
        visits = Examinations.of(record.ids.tolist(), record.groups.tolist(), of_visits)
        scores = record.probs[:, 1] if record.probs.shape[1] == 2 else record.uncertainty
        rows["score"] = pd.Series(scores).groupby(visits.numbers).transform("mean")
    else:
        decided, visits = screened(rule, record).screening, rule.examinations(record)
        rows["score"] = decided["patient_p_positive"]
        rows["positive"] = decided["patient_positive"].astype(float).where(rows["score"].notna())
        rows["reviewed"] = (decided["patient_decision"] == "review").astype(float)
        rows["diseased"] = any_of(np.where(labels < 0, np.nan, np.array(rule.diseased)[labels]), visits.numbers)
    rows = rows.assign(visit=visits.visits, label=pd.Series(labels).groupby(visits.numbers).transform("max"))
    if WHEN in columns:
        rows["time"] = pd.to_datetime(columns[WHEN], format="ISO8601").groupby(visits.numbers).transform("min")
        rows["day"] = columns["visit day"]
    rows = rows.iloc[visits.firsts].assign(source=path.name)
    if IMAGE in columns:
        rows["images"] = columns[IMAGE].groupby(visits.numbers).agg(tuple).to_numpy()
    elif record.patient_names is None:
        rows["patient"] = f"{path}, " + rows["patient"]
    # An id that is no patient's may be a running number, and says nothing outside its table.
    rows["person"] = f"{path}, " + rows["patient"] if record.patient_names is None else rows["patient"].map(patient_key)
    if WHEN not in columns and _is_sorted(rows):
        note = f"{path.name} is sorted by label or score, and has no times, so its rows were shuffled."
        return Cases.of(rows, notes=[note]).shuffled()
    return Cases.of(rows)


def of_tables(records: Mapping[Path, Record], rule: ScreeningRule | None, *, independent: bool = False) -> Cases:
    """The cases of several tables, by time or else as listed. Cases of one time are shuffled, in case of sorting."""
    cases = Cases.joined([of_table(path, record, rule) for path, record in records.items()])
    is_timed = cases.table["time"].notna()
    if is_timed.any() and not is_timed.all():
        raise InputError(
            f"Only some of the tables have times, and {listing(cases.table['source'][~is_timed].unique())} none. "
            "Add them, or list the tables in order of time and set time_column=none."
        )
    if not independent:
        are_named = all(record.patient_names is not None for record in records.values())
        cases = cases.without_repeats(_repeats(cases, are_named=are_named, is_timed=is_timed.any()))
    if not is_timed.any():
        return cases
    cases = cases.shuffled()
    return cases.select(np.argsort(cases.table["time"].array, kind="stable"))


def _repeats(cases: Cases, *, are_named: bool, is_timed: bool) -> pd.Series:
    """The cases that an earlier table has too, as where each export holds all so far."""
    again = cases.in_earlier_part("day", "score")
    if not (are_named and is_timed):  # an equal score may be chance, unless all that two tables share are equal
        again &= (again | ~cases.in_earlier_part("day")).groupby(cases.table["part"]).transform("all")
    if again.any() and not are_named:
        raise InputError(
            f"{listing(cases.table['source'][again].unique())} has ids and scores of an earlier table: "
            f"{listing(cases.table['patient'][again], 3)}. If an id is a patient's, name its header, as in "
            "patient_column=id, and they count once. If ids are running numbers, set independent=true."
        )
    return again


def _is_sorted(rows: pd.DataFrame) -> bool:
    """Whether a table has been sorted by score or label, an order in which no clinic's patients arrive."""
    scores, labels = rows["score"].dropna(), rows["label"][rows["label"] >= 0]
    is_in_order = scores.is_monotonic_increasing or scores.is_monotonic_decreasing
    if scores.nunique() >= 10 and is_in_order:  # a model that sticks at one score is in order too
        return True
    changes_by_chance = (len(labels) - 1) * (1 - labels.value_counts(normalize=True).pow(2).sum())
    return changes_by_chance >= 20 and (labels.diff().dropna() != 0).sum() < changes_by_chance / 4
