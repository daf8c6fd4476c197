"""Checking that no row, sheet or file of a command's input is left out silently."""

from collections.abc import Hashable, Iterable, Mapping

from uq_lightning.core.errors import InputError, listing


def account_for(
    what: str,
    given: Iterable[Hashable],
    used: Iterable[Hashable],
    left_out: Mapping[str, Iterable[Hashable]] | None = None,
    remedy: str = "",
) -> str:
    """Refuse whatever was given and is neither used nor rightly left out. Return the counts, as a sentence to print.

    Args:
        what: Such as `Sheets of labels.xlsx`.
        given: A name for each, by which the refusal lists it.
        left_out: By a reason that reads after a count, such as `with no label` or `by data.sheet`. Each counts once.
        remedy: A sentence that names the setting that would use the others, or leave them out.
    """
    everything = dict.fromkeys(given)
    rest = everything.keys() - set(used)
    sentence, reasons = f"{what}: {len(everything) - len(rest):,} of {len(everything):,} used", []
    for reason, names in (left_out or {}).items():
        if own := rest & set(names):
            reasons.append(f"{len(own):,} {reason}")
            rest -= own
    if rest:
        lost = listing(name for name in everything if name in rest)
        raise InputError(f"{what}: {len(rest):,} of {len(everything):,} would be left out: {lost}. {remedy}".strip())
    return f"{sentence}; left out are {', '.join(reasons)}." if reasons else f"{sentence}."
