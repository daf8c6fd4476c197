"""When two patient ids are of one person, and when an id is of no one."""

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
    """Equal for ids that differ only in letter case, or in a spreadsheet's having turned 007 into 7."""
    return cased_key(name).casefold()


def cased_key(name: str) -> str:
    """As `patient_key`, but it keeps the letter case, which tells pseudonyms such as aXb9 and AxB9 apart."""
    return tidy(composed(name))


def is_placeholder(name: str) -> bool:
    """Whether this stands for a missing value, as `unknown`, `n/a` and `-1` do."""
    return bool(_NO_ONE.fullmatch(bare(name))) or name.strip() == "-1" or is_failed_formula(name)


def is_rounded(name: str) -> bool:
    """Whether a spreadsheet has dropped this id's last digits, as in 1.23457E+11."""
    if written := _SCIENTIFIC.fullmatch(name):
        return len(written[1] or "") < int(written[2]) or int(written[2]) >= _DOUBLE_DIGITS
    return name.isdecimal() and len(name) >= _DOUBLE_DIGITS + 3 and not name[_DOUBLE_DIGITS:].strip("0")


def nameless(names: Sequence[str]) -> list[bool]:
    """Which ids do not say who the patient is. `NA` may be someone's initials, and alone it joins no one."""
    counts = Counter(map(patient_key, names))
    wrong = {name for name in set(names) if not name or is_failed_formula(name) or is_rounded(name)}
    wrong |= {name for name in set(names) if is_placeholder(name) and counts[patient_key(name)] > 1}
    return [name in wrong for name in names]


def first_spellings(names: Sequence[str], keys: Sequence[str]) -> list[str]:
    """One spelling for each patient, and that the user's own, so that results can be joined with their table."""
    spelt: dict[str, str] = {}
    return [spelt.setdefault(key, name) for name, key in zip(names, keys, strict=True)]
