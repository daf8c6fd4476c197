"""Parsing a table's dates and times, in any spelling that has one meaning."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.tables.names import bare, header_named
from uq_lightning.patients.examinations import visit_headers

NO_TIMES = "none"  # in place of a header

_CLOCK = re.compile(r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s*[ap]m)?", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4})(?!\d)(.*)")
_YEAR_FIRST = re.compile(r"(?:19|20)\d\d(?:[./-](?:0?[1-9]|1[0-2])(?:[./-]\d.*)?|\d{4}(?:[T ].*|\d{6})?)?")
_MONTH_NAMED = re.compile(
    r"(?=.*(?<!\d)\d{4}(?!\d)).*(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec).*", re.IGNORECASE
)


def time_headers(headers: Iterable[str], named: str | None = None) -> list[str]:
    """The headers of a table's time columns: the one that is `named`, or else those that date a visit."""
    headers = list(headers)
    if named:
        return [header] if named != NO_TIMES and (header := header_named(headers, named)) else []
    of_visits = visit_headers(dict.fromkeys(headers, ()), None)
    dates = [header for header in of_visits if re.search("date|timestamp", bare(header))]
    return dates + [header for header in headers if bare(header) == "time"]


def times_in(columns: Mapping[str, Sequence[str]], named: str | None, format: str | None) -> pd.Series | None:
    """Each row's time in UTC, from one column, or from one of days and one of the time of day."""
    headers = time_headers(columns, named)
    if not headers:
        return None
    clocks = [header for header in headers if all(map(_CLOCK.fullmatch, columns[header]))]
    days = [header for header in headers if header not in clocks]
    if len(days) != 1 or len(clocks) > 1:
        raise InputError(
            f"It is not known from {listing(map(repr, headers))} when each visit was. Name one column of dates with "
            f"time_column=, or set time_column={NO_TIMES}."
        )
    times = _parsed(days[0], columns[days[0]], format)
    if clocks:
        clock = pd.to_datetime("2000-01-01 " + pd.Series(columns[clocks[0]]), format="mixed", errors="coerce")
        times = (times.dt.normalize() + (clock - clock.dt.normalize())).fillna(times)
    return times


def _parsed(header: str, cells: Sequence[str], format: str | None) -> pd.Series:
    texts = pd.Series(list(dict.fromkeys(cells)), dtype=object)
    if format:
        try:
            readings = [pd.to_datetime(texts, format=format, utc=True, errors="coerce")]
        except ValueError as error:
            raise InputError(f"time_format: {error}") from error
    else:
        with warnings.catch_warnings(action="ignore"):  # pandas' about each zone that has only a name
            readings = [
                pd.to_datetime([_plain(text, day_first) for text in texts], format="mixed", utc=True, errors="coerce")
                for day_first in (True, False)
            ]
    whole = [pd.Series(times).set_axis(texts) for times in readings if not times.isna().any()]
    if not whole:
        unread = texts[list(min((times.isna() for times in readings), key=sum))]
        raise InputError(
            f"The column {header!r} has {listing(map(repr, unread), 3)}. Give each row its time, and their spelling "
            f"as in time_format=%d/%m/%y; or set time_column={NO_TIMES} to keep the rows in their own order."
        )
    if (differ := whole[0] != whole[-1]).any():
        raise InputError(
            f"In the column {header!r}, {differ.idxmax()!r} may begin with the day or with the month. Set "
            "time_format=%d/%m/%Y or time_format=%m/%d/%Y, or as yours are spelt."
        )
    return whole[0][list(cells)].reset_index(drop=True)


def _plain(text: str, day_first: bool) -> str:
    """Rewrite a date so that pandas cannot mistake it: year first, or month by name. Empty if that cannot be done."""
    if found := _YEAR_LAST.fullmatch(text):
        first, mark, second, year, rest = found.groups()
        day, month = (first, second) if day_first or mark == "." else (second, first)
        text = f"{year}-{month:0>2}-{day:0>2}{rest}"
    return text if _YEAR_FIRST.fullmatch(text) or _MONTH_NAMED.fullmatch(text) else ""
