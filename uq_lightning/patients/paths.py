"""Reading the patient, the visit and the eye from an image's path. Folders are joined by /."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.tables.names import SIDES, bare

_DATE = r"(?:19|20)\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?(?:0[1-9]|[12]\d|3[01])|\d\d[-_.]\d\d[-_.](?:19|20)\d\d"
_OCCASION = r"(?:visit|study|exam|ses|session|timepoint|week|month|year)[-_ ]?\d+|baseline|follow[-_ ]?up[-_ ]?\d*"
_VISIT = re.compile(rf"(?<![a-z\d])(?:{_DATE}|{_OCCASION})(?![a-z\d])", re.IGNORECASE)
_VISIT_FOLDER = re.compile(r"(?:19|20)\d\d(?:[-_.]\d\d)?|(?:site|hospital|clinic|cent(?:re|er)).*", re.IGNORECASE)
_EYE = re.compile(r"(?:(.*?)[-_ ])??(left|right|od|os|le|re|l|r)(?:[-_ ]?eye)?(?:[-_ ]?(\d\d?))?", re.IGNORECASE)


def stem_of(path: str) -> str:
    """A file's name without its extension. The last part of a DICOM UID is no extension."""
    return re.sub(r"\.[a-z]\w{1,4}$", "", path.rpartition("/")[2], flags=re.IGNORECASE)


def within_their_folder(files: Sequence[str]) -> list[str]:
    """The files' paths, relative to the deepest folder that holds them all."""
    paths = [Path(file).absolute() for file in files]
    root = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(root).as_posix() for path in paths]


def by_pattern(paths: Sequence[str], pattern: str) -> list[str]:
    """Each path's patient by a regular expression: its groups, or else its whole match. Empty where it misses."""
    try:
        matches = list(map(re.compile(pattern).search, paths))
    except re.error as error:
        raise InputError(f"patient_pattern is not a regular expression: {error}.") from error
    return ["/".join(filter(None, match.groups() or [match[0]])) if match else "" for match in matches]


def by_word(paths: Sequence[str], words: Iterable[str]) -> list[str]:
    """Each path's first numbered name that begins with one of `words`, such as `patient003`. Empty if it has none."""
    return by_pattern(paths, rf"(?i)(?<![a-z])(?:{'|'.join(words)})(?:[-_ ]?(?:id|no))?[-_ #]?[a-z]?\d[^/_. ]*")


def eyes_in(paths: Sequence[str]) -> list[str]:
    """`left`, `right` or nothing for each path, from a name such as `10_left` or `10_OD2`, or a folder called so."""
    return [
        side or next((SIDES[name] for name in map(bare, path.split("/")[:-1]) if name in SIDES), "")
        for path, (_, side) in zip(paths, _named_by_eye(paths), strict=True)
    ]


def by_eye_names(paths: Sequence[str]) -> list[str]:
    """Each path's patient from names of eyes: `10_left` is of patient 10, and `a/fundus_left` of patient a."""
    named, folders = _named_by_eye(paths), list(map(_folder_of, paths))
    stems = [_without_visit(stem) for stem, _ in named]
    held: dict[str, set[str]] = defaultdict(set)
    for folder, stem, (_, side) in zip(folders, stems, named, strict=True):
        if side:
            held[folder].add(stem.casefold())
    distinct = set().union(*held.values())
    is_repeated = sum(map(len, held.values())) > len(distinct)
    are_views = all(each == distinct for each in held.values()) and not re.search(r"\d", "".join(distinct))
    by_folder = is_repeated and "" not in held and (are_views or all(len(each) == 1 for each in held.values()))
    return [
        "" if not side else folder or stem if by_folder or not stem else stem
        for folder, stem, (_, side) in zip(folders, stems, named, strict=True)
    ]


def visits_in(paths: Sequence[str], patients: Sequence[str], *, by_repeated_names: bool) -> list[str]:
    """Each path's visit, which tells a patient's examinations apart: a date, a name like `visit2`, or a site.

    With `by_repeated_names`, so does the folder of a patient who has files of one name in several.
    """
    seen: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    folders, eyes = [_folder_of(path, visits=True) for path in paths], eyes_in(paths)
    for path, folder, patient, eye in zip(paths, folders, patients, eyes, strict=True):
        seen[patient, eye, stem_of(path).casefold()].add(folder)
    repeated = {patient for (patient, _, _), places in seen.items() if by_repeated_names and len(places) > 1}
    return [
        " ".join(dict.fromkeys(([folder] if patient in repeated else []) + _visit_names(path, patient in repeated)))
        for path, folder, patient in zip(paths, folders, patients, strict=True)
    ]


def names_eye_visit_or_site(folder: str) -> bool:
    """Whether a folder's name is that of an eye, a visit or a site."""
    return bare(folder) in SIDES or _is_visit(folder)


def require_found(paths: Sequence[str], patients: Sequence[str], pattern: str) -> None:
    if missed := [path for path, patient in zip(paths, patients, strict=True) if not patient]:
        raise InputError(f"{pattern} finds no patient in: {listing(missed)}. Set another patient_pattern.")


def _named_by_eye(paths: Sequence[str]) -> list[tuple[str, str]]:
    """Split each file name into its stem and its eye. A form like `12_r1` counts only if every name has an eye."""
    matches = [_EYE.fullmatch(stem_of(path)) for path in paths]
    everywhere = all(matches)

    def parts(match: re.Match[str] | None) -> tuple[str, str]:
        if match is None:
            return "", ""
        stem, side, view = match.groups("")
        is_plain = side.casefold() in ("left", "right", "od", "os") and not view
        is_short = everywhere and (not stem or re.search(r"\d", stem)) and len(view) < 2
        return (stem, SIDES[side.casefold()]) if is_plain or is_short else ("", "")

    return list(map(parts, matches))


def _without_visit(stem: str) -> str:
    rest = _VISIT.sub("", stem).strip("-_ ")
    return rest if re.search(r"\d", rest) else stem


def _is_visit(folder: str) -> bool:
    return bool(_VISIT.fullmatch(folder) or _VISIT_FOLDER.fullmatch(folder))


def _folder_of(path: str, *, visits: bool = False) -> str:
    """A path's folders, less those named after an eye or a visit. The top one stays: it may be patient 2004's."""
    names = [name for name in path.split("/")[:-1] if bare(name) not in SIDES]
    return "/".join(name for depth, name in enumerate(names) if visits or not (depth and _VISIT.fullmatch(name)))


def _visit_names(path: str, in_name_only: bool) -> list[str]:
    stem = stem_of(path)
    found: list[str] = []
    for folder in () if in_name_only else path.split("/")[:-1]:
        found += [folder] if _is_visit(folder) else _VISIT.findall(folder)
    return found + ([] if stem.isdecimal() else _VISIT.findall(stem))
