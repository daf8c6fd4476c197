"""Comparing headers and labels whatever their spelling, and the headers that are recognised by default."""

import re
import unicodedata
from collections.abc import Iterable

ROLES = ("id", "item", "label", "patient", "split")
GROUP = " group"  # a column that is equal for one patient's rows, however spelt. No header begins with a space.
DISEASE = " disease"  # `yes` or `no`, in place of labels that say only whether there is disease
TAGS = ("", "id", "no", "nr", "num", "number", "code")

# Headers without their case, spaces and punctuation. A later group counts only where no earlier one is present.
HEADERS = {
    "image": (
        {"image", "imagename", "imageid", "imagefile", "imagepath", "img", "idcode", "file", "filename", "filepath"},
        {"path", "id", "name"},
        {"imageindex"},
    ),
    "label": (
        {"label", "grade", "level", "diagnosis", "class", "retinopathygrade", "drgrade", "adjudicateddrgrade"},
        {"target", "dx", "findinglabels"},
    ),
    "patient": ({who + tag for who in ("patient", "subject", "participant") for tag in TAGS}, {"pid", "mrn"}),
    "split": ({"split", "usage", "subset", "partition"}, {"set"}),
}
EYE_HEADERS = ("eye", "laterality", "side", "exam_eye", "eye_side", "which_eye", "image_laterality", "eye_laterality")
SIDES = {
    **dict.fromkeys(("left", "l", "os", "le", "lefteye"), "left"),
    **dict.fromkeys(("right", "r", "od", "re", "righteye"), "right"),
}
YES_OR_NO = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?", re.IGNORECASE)
WHOLE_NUMBER = re.compile(r"([+-]?\d{1,15})(?:[.,]0{1,2}|\.0+)?")
_DASHES = str.maketrans(dict.fromkeys("‐‑‒–—―−", "-") | {"’": "'"})  # noqa: RUF001
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[.,:/-](?=\d)|(?<![^\W_])\.(?=\d)")
_HYPHEN = re.compile(r"(?<=[^\W_])(?:[-']|[\s_]+-[\s_]+|-[\s_]+(?=[^\W_]+$))(?=[^\W_])")
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?e\+0\d", re.IGNORECASE)  # as NumPy's `savetxt` writes a grade
_FAILED = re.compile(r"nan|<na>|#n/a|#{3,}|#[¡¿]?[\w/. ]+[!?]|(?:err|fehler|fout|ошибка):\s?5\d\d", re.IGNORECASE)
# "Not available" has no closing mark in most languages: #NV, #N/D, #YOK. A colour is not one.
_NOT_AVAILABLE = re.compile(r"#(?![A-F]{3,8}$)[^\W\d_](?:[/_. ]?[^\W\d_])+")


def composed(text: str) -> str:
    """Unicode's NFC form, in which é is one character. macOS writes file names with it as two."""
    return unicodedata.normalize("NFC", text)


def bare(header: str) -> str:
    """A header in lower case, without its spaces and punctuation."""
    return re.sub(r"[\W_]+", "", composed(header)).casefold()


def name_key(name: str) -> str:
    """A key that is equal for `Pleural_Effusion` and `pleural effusion`, but not for `HER2+` and `HER2-`."""
    text = composed(name).translate(_DASHES).casefold().replace("<=", "≤").replace(">=", "≥")
    text = re.sub(r"^'(.*)'$", r"\1", re.sub(r"[()\[\]{}]", " ", text).strip())
    pieces = (
        re.sub(r'[\s_.,:;/"\u200b-\u200f\ufeff]', "", _HYPHEN.sub("", each)) for each in _BETWEEN_DIGITS.split(text)
    )
    marks = [*(mark.replace(",", ".") for mark in _BETWEEN_DIGITS.findall(text)), ""]
    return "".join(piece + mark for piece, mark in zip(pieces, marks, strict=True))


def header_named(headers: Iterable[str] | None, *names: str) -> str | None:
    """The table's header for the first of `names` that it has, whatever its case, spaces and punctuation."""
    present = [] if headers is None else [header for header in headers if not header.startswith(" ")]
    exact = (name for name in names if name in present)
    alike = (header for name in names for header in present if name_key(name) in (name_key(header), bare(header)))
    return next(exact, None) or next(alike, None)


def tidy(label: str) -> str:
    """Strip a label's extra spaces, and write a whole number such as `2.0` as `2`."""
    label = str(float(label)) if _SCIENTIFIC.fullmatch(label.strip()) else label
    number = WHOLE_NUMBER.fullmatch(label.strip())
    return str(int(number[1])) if number else " ".join(label.split())


def class_key(label: str) -> str:
    """A key that is equal for all spellings of one class, such as `Mild` and `mild`, or `2.0` and `2`."""
    return tidy(label).casefold()


def is_failed_formula(text: str) -> bool:
    """Whether a cell is an error value such as `#N/A` or `nan`, of pandas or of a spreadsheet in any language."""
    return bool(_FAILED.fullmatch(text) or (text.isupper() and _NOT_AVAILABLE.fullmatch(text)))
