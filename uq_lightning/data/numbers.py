"""Numbers as a table's cells spell them, with either decimal mark."""

import re

import pandas as pd

from uq_lightning.core.errors import InputError


def parse_numbers(cells: pd.Series, decimal: str | None, setting: str) -> pd.Series:
    """NaN where a cell holds none. `setting` names the `decimal` mark, for a refusal where that is in doubt."""
    texts = cells.str.strip().str.replace("−", "-")
    mark = decimal or _decimal_mark(texts, setting)
    other = re.escape("." if mark == "," else ",")
    is_grouped = texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:[{other}\s]\d{{3}})+(?:{re.escape(mark)}\d*)?")
    texts = texts.where(~is_grouped, texts[is_grouped].str.replace(rf"[{other}\s]", "", regex=True))
    return pd.to_numeric(texts.str.replace(mark, "."), errors="coerce").astype(float)


def _decimal_mark(texts: pd.Series, setting: str) -> str:
    """A mark is surely decimal unless it could be the thousands', as in 1,234."""
    if not texts.str.contains(",", regex=False).any():
        return "."
    used = {mark: texts[texts.str.fullmatch(rf".*\{mark}[^.,]*")] for mark in ".,"}
    doubtful = {mark: each.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark, each in used.items()}
    if used[","].empty:
        return "."
    if doubtful[","].all() or (len(used["."]) and (doubtful[","].any() or doubtful["."].any())):
        example = pd.concat([used[mark][doubtful[mark]] for mark in ",."]).iloc[0]
        raise InputError(
            f"The number {example!r} could have a decimal mark or a thousands mark. Say which is the decimal one: "
            f"{setting}=. or \"{setting}=','\"."
        )
    return ","
