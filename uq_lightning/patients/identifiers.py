"""Comparing patient ids, and recognising missing ones."""

import re
from collections import Counter
from collections.abc import Sequence

from uq_lightning.io.tables.names import bare, composed, is_failed_formula, tidy

# What people and anonymisers write where they have no id, without case or punctuation.
_NO_ONE = re.compile(
    r"(?:patient|id)?(?:|na|nan|nd|nk|nil|null|none|unk|unknown|missing|blank|empty|tbd|tbc|pending|x{2,}"
    r"|anon|anonymous|anonymi[sz]ed|deidentified|redacted|removed|unidentified|undefined|unspecified|no(?:id|name)"
    r"|not(?:available|applicable|known|given|recorded|provided)|unbekannt|inconnu|desconocido|onbekend)(?:patient|id)?"
)
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d+))?e\+(\d+)", re.IGNORECASE)
_DOUBLE_DIGITS = 15  # a spreadsheet keeps no more of a number


def patient_key(name: str) -> str:
    """A key that is equal for ids that differ only in letter case, or in leading zeros, as 007 and 7 do."""
    return cased_key(name).casefold()


def cased_key(name: str) -> str:
    """A key that ignores an id's leading zeros but keeps its case, which tells the pseudonyms aXb9 and AxB9 apart."""
    return tidy(composed(name))


def is_placeholder(name: str) -> bool:
    """Whether an id stands for a missing value, as `unknown`, `n/a` and `-1` do."""
    return bool(_NO_ONE.fullmatch(bare(name))) or name.strip() == "-1" or is_failed_formula(name)


def is_rounded(name: str) -> bool:
    """Whether a spreadsheet has dropped this id's last digits, as in 1.23457E+11."""
    if written := _SCIENTIFIC.fullmatch(name):
        return len(written[1] or "") < int(written[2]) or int(written[2]) >= _DOUBLE_DIGITS
    return name.isdecimal() and len(name) >= _DOUBLE_DIGITS + 3 and not name[_DOUBLE_DIGITS:].strip("0")


def missing_ids(names: Sequence[str]) -> list[bool]:
    """Mark the empty, rounded and placeholder ids. A placeholder that occurs once passes: `NA` may be initials."""
    counts = Counter(map(patient_key, names))
    wrong = {name for name in set(names) if not name or is_failed_formula(name) or is_rounded(name)}
    wrong |= {name for name in set(names) if is_placeholder(name) and counts[patient_key(name)] > 1}
    return [name in wrong for name in names]


def first_spellings(names: Sequence[str], keys: Sequence[str]) -> list[str]:
    """Spell each patient's id as it first occurs, so that results can be joined with the user's table."""
    spelt: dict[str, str] = {}
    return [spelt.setdefault(key, name) for name, key in zip(names, keys, strict=True)]
