"""Parsing multi-label cells, whose findings are a list, or are joined by a separator or by spaces."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from uq_lightning.core.errors import InputError
from uq_lightning.io.tables.names import name_key

NO_FINDING = frozenset(("nofinding", "nofindings", "none", "normal"))

_NUMBER = re.compile(r"[+-]?\d+(?:\.\d*)?|true|false", re.IGNORECASE)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST = re.compile(
    r"(?:(?:frozenset|set|array|tensor)\((?=[\[{]))?(?:[\[{]|(?P<round>(?:c|set|frozenset)?\())"
    rf"(?P<items>(?:{_QUOTED}|[^()\[\]{{}}]|\([^()]*\))*+)"
    r"(?(round)\)|[\]}](?:(?:, dtype=[^()]*)?\))?)"
)
_NUMPY_SCALAR = re.compile(rf"\bnp\.\w+\(({_QUOTED}|[^()]*)\)")
_OTHER_JOINS = {",": ",", ";": ";", "/": "/", "+": r"\+(?=\s*\w)", "&": "&", " and ": " and "}


def findings_in(
    cells: Collection[str], separator: str | None = None, known: Sequence[str] = ()
) -> dict[str, list[str]]:
    """Split each of a column's distinct cells into the names of findings. A `known` name is never split."""
    keys = set(map(name_key, known))
    items = {cell: _items(cell) for cell in cells}
    parts = _split({each for each in items.values() if isinstance(each, str)}, separator, keys)
    found = {cell: parts[each] if isinstance(each, str) else each for cell, each in items.items()}
    _refuse_other_numbers(found, is_told=bool(separator) or any(map(_is_list, cells)), known=keys)
    return found


def _is_list(cell: str) -> bool:
    """Whether a cell is a list, set or tuple in brackets, as Python, NumPy, JSON, R and SQL write one."""
    return bool(_LIST.fullmatch(_plain(cell)))


def _plain(cell: str) -> str:
    return _NUMPY_SCALAR.sub(r"\1", " ".join(cell.split()))


def multilabel_cells(names: Collection[str]) -> list[str]:
    """The labels, among a column's distinct ones, that join several findings and so are no classes."""
    if joined := [name for name in names if "|" in name or (_is_list(name) and re.search(r"""['", ]|^..$""", name))]:
        return joined
    if joined := [name for mark in _OTHER_JOINS for name in _joined_by(mark, names)]:
        return joined
    by_spaces = _at_spaces(names, set()) or {}
    return [name for name, parts in by_spaces.items() if len(parts) > 1]


def _items(cell: str) -> list[str] | str:
    """The items of a list that quotes them, or else the text that is still to be split."""
    text = _plain(cell)
    unclear = InputError(
        f"The label {cell!r} is not a plain list of names. Write it as ['a', 'b'] or as a|b, or give each finding a "
        "column: 'data.label_column=[a,b]'."
    )
    if not (match := _LIST.fullmatch(text)):
        if re.search(r"""[\[{] ?['"]|^[\[({] ?['"\[({]|^\[[^\]]*$""", text):
            raise unclear
        return text
    inner = match["items"].strip()
    if not re.search(r"""(?:^|[,; ])['"]""", inner):
        return inner if inner.strip(", ") else []
    # Not by `literal_eval` as a whole, which reads NumPy's ['a' 'b'] as ['ab'].
    if not re.fullmatch(rf"(?:(?:{_QUOTED}|[\w.+-]++)[,; ]*+)*+", inner):
        raise unclear
    try:
        return [item for each in re.findall(rf"{_QUOTED}|[\w.+-]+", inner) if (item := _unquoted(each).strip())]
    except (ValueError, SyntaxError) as error:
        raise unclear from error


def _unquoted(item: str) -> str:
    if item.startswith("'"):
        return str(ast.literal_eval(item))
    return str(json.loads(item)) if item.startswith('"') else item


def _split(texts: set[str], separator: str | None, known: set[str]) -> dict[str, list[str]]:
    if separator == "space" or (separator or "").isspace():
        return {text: _longest_first(text.split(), known | NO_FINDING) for text in texts}
    if separator:
        return {text: _parts(text, re.escape(separator)) for text in texts}
    # A name may hold a comma where bars or semicolons join the names.
    mark = next((each for each in "|;," if any(_parts(text, re.escape(each)) != [text] for text in texts)), None)
    if mark:
        found = {text: _parts(text, re.escape(mark)) for text in texts}
        found |= {text: [text] for text, parts in found.items() if _is_one_known_name(text, parts, known)}
    else:
        by_spaces = _at_spaces(texts, known)
        found = by_spaces or {text: [text] for text in texts}
    names = {name for parts in found.values() for name in parts}
    for other in _OTHER_JOINS:
        if joined := [name for name in _joined_by(other, names | known) if name_key(name) not in known]:
            raise _ambiguous(joined[0], other)
    if not mark and by_spaces is None:
        raise _ambiguous(max(sorted(texts), key=lambda text: text.count(" ")), "space")
    return found


def _is_one_known_name(text: str, parts: list[str], known: set[str]) -> bool:
    return name_key(text) in known and not any(name_key(part) in known for part in parts)


def _ambiguous(text: str, separator: str) -> InputError:
    setting = "task.separator=space" if separator == "space" else f"\"task.separator='{separator}'\""
    return InputError(
        f"The label {text!r} could be one finding or several. To split it, set {setting}"
        + (", and list any names of several words in task.names" if separator == "space" else "")
        + ". To keep it whole, set \"task.separator='|'\"."
    )


def _parts(text: str, pattern: str) -> list[str]:
    """Split a text at a pattern, but not within parentheses."""
    return [part.strip() for part in re.split(rf"(?:{pattern})(?![^()]*\))", text) if part.strip()]


def _joined_by(mark: str, names: Collection[str]) -> list[str]:
    """The names that `mark` joins: each part is a name too, or for `,` and `;` occurs in another combination."""
    split = {name: parts for name in sorted(names) if len(parts := _parts(name, _OTHER_JOINS[mark])) > 1}
    alone = {name.casefold() for name in names} if split else set()
    counts = Counter(part for parts in split.values() for part in set(map(str.casefold, parts)))
    decimals = {name for name in split if re.fullmatch(r"[+-]?\d+,\d+", name)}
    joined = [
        name
        for name, parts in split.items()
        if all(part.casefold() in alone or (mark in ",;" and counts[part.casefold()] > 1) for part in parts)
    ]
    is_decimal = any(not alone.issuperset(split[name]) for name in decimals)
    return [name for name in joined if not (is_decimal and name in decimals)]


def _at_spaces(texts: Collection[str], known: set[str]) -> dict[str, list[str]] | None:
    """Split texts at the spaces that join names. None if the column does not show which spaces lie within a name."""
    words = {text: text.split() for text in sorted(texts)}
    if all(_NUMBER.fullmatch(word) for text in words if name_key(text) not in NO_FINDING for word in words[text]):
        return {text: _longest_first(each, NO_FINDING) for text, each in words.items()}
    # From short to long, a text is either made of earlier names, or is a name itself.
    names, found, new = set(known | NO_FINDING), {}, []
    for text in sorted(words, key=lambda text: len(words[text])):
        found[text] = _longest_first(words[text], names)
        if not all(name_key(part) in names - NO_FINDING for part in found[text]):
            found[text] = [text]
            if name_key(text) not in names:
                names.add(name_key(text))
                new.append(words[text])
    uses = Counter([*known, *(word for each in new for word in set(map(name_key, each)))])
    phrases = [each for each in new if len(each) > 1]
    spaces_join = any(len(parts) > 1 for parts in found.values())
    if not phrases or not (spaces_join or any(uses[name_key(word)] > 1 for each in phrases for word in each)):
        return found
    several = [each for text, each in words.items() if name_key(text) not in NO_FINDING]
    if _are_tags(several):
        return {text: _longest_first(each, known | NO_FINDING) for text, each in words.items()}
    return None


def _longest_first(words: list[str], names: Collection[str]) -> list[str]:
    """Group words into names, taking the longest known name first. Any other word is a name by itself."""
    parts, start = [], 0
    while start < len(words):
        ends = range(min(len(words), start + 8), start + 1, -1)
        end = next((end for end in ends if name_key(" ".join(words[start:end])) in names), start + 1)
        parts.append(" ".join(words[start:end]))
        start = end
    return parts


def _are_tags(texts: list[list[str]]) -> bool:
    """Whether words are combined freely, as in `clear primary water`, and not as the words of a name are."""
    if any("_" in word and word.islower() for each in texts if len(each) > 1 for word in each):
        return True  # as in `partly_cloudy primary`, where the underscore is what joins a name's words
    combinations = {tuple(map(name_key, each)) for each in texts}
    before, after, uses = defaultdict(set), defaultdict(set), Counter[str]()
    for each in combinations:
        for earlier, word, later in zip(("", *each), each, (*each[1:], ""), strict=False):
            before[word].add(earlier)
            after[word].add(later)
            uses[word] += 1
    lengths = {len(each) for each in combinations} - {1}
    if len(combinations) <= len(uses) or len(lengths) < 2:
        return False
    # A word that always has the same neighbour, as `effusion` has `pleural`, is a part of a name.
    neighbours = (side[word] for side in (before, after) for word in uses if uses[word] > 1)
    return all(len(each) > 1 or each == {""} for each in neighbours)


def _refuse_other_numbers(found: dict[str, list[str]], *, is_told: bool, known: set[str]) -> None:
    """Refuse numbers that may not name findings: one for each image, or a multi-hot vector such as [0, 1, 0]."""
    rows = list(found.values())
    names = {name for row in rows for name in row}
    if not names or not all(map(_NUMBER.fullmatch, names)):
        return
    advice = (
        "task=multilabel takes names that are joined by |, or a column for each finding: 'data.label_column=[a,b]'."
    )
    lengths = set(map(len, rows))
    if lengths == {1} and not is_told and not known.issuperset(map(name_key, names)):
        raise InputError(
            f"{advice} These labels are single numbers. If each names a finding, set task.separator=space."
        )
    are_marks = all(re.fullmatch(r"(?:-?1|0)(?:\.0*)?|true|false", name.casefold()) for name in names)
    if len(lengths) == 1 and lengths != {1} and (are_marks or any(len(set(row)) < len(row) for row in rows)):
        raise InputError(f"{advice} A label such as {min(found)!r} has a value for every finding, and names none.")
