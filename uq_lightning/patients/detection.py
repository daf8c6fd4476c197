"""Detecting which images belong together, where no patient column or pattern says so."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.tables.names import TAGS, bare
from uq_lightning.patients import paths as in_paths
from uq_lightning.patients.identifiers import is_placeholder, missing_ids

MANY_GROUPS = 10  # fewer may be sites, cameras or kinds of lesion
SMALL_GROUP = 16  # images

_PEOPLE = ("patient", "subject", "participant", "person", "donor", "individual", "mrn")
# These hold images of one person or place, and come before names such as 10_left, which a stereo pair has too.
_WHOLES = ("case", "drive", "trip", "route", "sequence", "seq", "video", "clip", "recording")
_PARTS = ("lesion", "slide", "wsi", "specimen")
# These also name cohorts and categories.
_VAGUE = ("study", "exam", "examination", "accession", "encounter", "series", "scan", "scene")
# These may hold several people. A split loses nothing by keeping them together, but one decision for them all would.
_BATCHES = ("session", "group")
_ID_HEADER = re.compile(r"(?i:(?:^|[\W_])(?:id|uid|no|nr))\W*$|[a-z]I[dD]$")
_NOT_A_GROUP = re.compile(
    r"(?i)class|label|categor|grade|annotat|rater|reader|camera|device|scanner|site|hospital|clinic|cent(?:re|er)|fold"
    r"|frame|slice|view|tile|patch|icd|diagnos"
)


@dataclass(frozen=True)
class Groups:
    """One way to group the images.

    Attributes:
        names: Each image's group. One without stands alone.
        origin: Where the names are, for a message.
        setting: What a user would set to group them so.
    """

    names: Sequence[str]
    origin: str
    setting: dict[str, str] = field(default_factory=dict)
    is_vague: bool = False

    @property
    def count(self) -> int:
        return len(set(self.names) - {""})

    @property
    def size(self) -> float:
        """The images in a group, on average."""
        return sum(map(bool, self.names)) / max(self.count, 1)

    @property
    def are_few_and_large(self) -> bool:
        return self.count < MANY_GROUPS and self.size > SMALL_GROUP / 2

    def lie_within(self, others: Sequence[str]) -> bool:
        """Whether each group lies within one group of `others`, so that a split by those keeps it whole."""
        pairs = enumerate(zip(self.names, others, strict=True))
        return len({(name, other or row) for row, (name, other) in pairs if name}) == self.count

    def are_classes(self, labels: Sequence[str] | None) -> bool:
        return labels is not None and len(set(labels)) == self.count and self.lie_within(labels)


def detect(
    paths: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    classes: Sequence[str] | None,
    *,
    refuse: bool,
    remedy: str = "",
    prefix: str = "data.",
) -> Groups | None:
    """Find the patients, or the cases or lesions that must stay in one split. `refuse` makes a doubt an error."""
    if people := next(_people(paths, columns, several=refuse), None):
        return people
    wholes, parts = (
        [groups for groups in _named(paths, columns, *words) if groups.size > 1 and not groups.are_classes(classes)]
        for words in ((_WHOLES, ()), (_PARTS, (*_VAGUE, *_BATCHES) if refuse else _VAGUE))
    )
    eyes = Groups(in_paths.by_eye_names(paths), "the names, as in 10_left and 10_right")
    ranked = (_widest(wholes), eyes if eyes.size > 1 else None, _widest(parts), eyes if eyes.count else None)
    found = next(filter(None, ranked), None)
    if refuse:
        named = [groups for groups in (*wholes, *parts) if not (groups.is_vague and groups.are_few_and_large)]
        unnamed = [
            groups
            for groups in (*_id_like_columns(columns), *_folders_and_prefixes(paths))
            if groups.count >= MANY_GROUPS and groups.size >= 1.2 and not groups.are_classes(classes)
            if found is None or groups.size <= SMALL_GROUP
        ]
        for groups in (*named, *unnamed):
            if groups.count > 1 and not groups.lie_within(found.names if found else [""] * len(paths)):
                raise _ambiguous_grouping(groups, remedy, prefix)
    return found


def _people(paths: Sequence[str], columns: Mapping[str, Sequence[str]], *, several: bool) -> Iterator[Groups]:
    """Groupings by a person's id. With `several`, one id for all images, as an anonymiser may write, is ignored."""
    for groups in _named(paths, columns, (*_PEOPLE, "sub", "pat", "pt"), ()):
        if groups.count > several and not all(map(is_placeholder, set(groups.names))):
            yield groups


def _named(
    paths: Sequence[str], columns: Mapping[str, Sequence[str]], words: Sequence[str], vague: Sequence[str]
) -> Iterator[Groups]:
    """Groupings by the columns, and by the parts of paths, that are named with one of these words."""
    tags = (*TAGS, "name", "key", "uid", "instanceuid")
    for header, names in columns.items():
        word = next((word for word in (*words, *vague) if bare(header) in {word + tag for tag in tags}), None)
        if word and not all(missing_ids(names)):
            yield Groups(names, f"the column {header!r}", {"patient_column": header}, word in vague)
    for own in filter(None, (words, vague)):
        if example := next(filter(None, names := in_paths.by_word(paths, own)), None):
            setting = {"patient_pattern": re.split(r"\d", example)[0] + "[0-9]+"}
            yield Groups(names, f"names such as {example} in the paths", setting, own is vague)


def _widest(candidates: list[Groups]) -> Groups | None:
    return max((each for each in candidates if not each.are_few_and_large), key=lambda each: each.size, default=None)


def _id_like_columns(columns: Mapping[str, Sequence[str]]) -> Iterator[Groups]:
    """Groupings by the columns that look like ids, from their header or from values such as A-17."""
    for header, names in columns.items():
        are_codes = all(re.fullmatch(r"[^\W\d]+[-_]?\d+", name) for name in set(names) - {""})
        if (_ID_HEADER.search(header) or are_codes) and not _NOT_A_GROUP.search(header):
            yield Groups(names, f"the column {header!r}", {"patient_column": header})


def _folders_and_prefixes(paths: Sequence[str]) -> Iterator[Groups]:
    """Groupings by each level of folders, and by the file names' prefixes, as in 0012_1 and 0012_2."""
    depth = max(path.count("/") for path in paths)
    patterns = {f"([^/]+){'/[^/]+' * height}$": "folders" for height in range(depth, 0, -1)}
    for pattern, kind in (patterns | {"([^/_]*[0-9])_[^/]*$": "names that begin alike"}).items():
        names = in_paths.by_pattern(paths, f"(?:^|/){pattern}")
        if example := next((path for path, name in zip(paths, names, strict=True) if name), None):
            yield Groups(names, f"the {kind}, as in {example},", {"patient_pattern": pattern})


def _ambiguous_grouping(groups: Groups, remedy: str, prefix: str) -> InputError:
    ((key, value),) = groups.setting.items()
    setting = f"{prefix}{key}={value}" if re.fullmatch(r"\w+", value) else f"\"{prefix}{key}='{value}'\""
    remedy = remedy or f"set {setting}. If each image stands alone, set {prefix}independent=true."
    return InputError(
        f"By {groups.origin} the images fall into {groups.count:,} groups: "
        f"{listing(sorted(set(groups.names) - {''}), 3)}. If a group is one patient, lesion or drive, training and "
        f"test must not share it: {remedy}"
    )
