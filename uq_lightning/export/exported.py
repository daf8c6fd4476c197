"""An exported model: its graph, its preprocessing and its rules."""

import json
import math
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.core.staging import Staging
from uq_lightning.io.images.squares import SQUARES, read_square
from uq_lightning.patients.decisions import Protocol, decide
from uq_lightning.patients.examinations import Examinations, numbered
from uq_lightning.patients.sites import check_site, site_feature_columns

Columns = dict[str, np.ndarray]
Rows = list[dict[str, Any]]


class Tables(NamedTuple):
    """The rows of `predictions.csv`, and of any `patients.csv` and `site_features.csv`."""

    images: Rows
    patients: Rows
    site_features: Rows


class Exported:
    def __init__(self, folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import; usage data would go to Microsoft
        import onnxruntime

        self.model = json.loads((folder / "model.json").read_text(encoding="utf-8"), object_hook=_with_infinities)
        # Found by name, since an export holds the module of its own task alone.
        self.task = import_module(f"..{self.model['module']}", __package__)
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # decoding needs the cores too
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        self.at_once = max(1, min(256, 2**17 // math.prod(self.model["shape"][1:])))

    @property
    def screens(self) -> dict[str | None, dict[str, Any]]:
        """The screening rules: a classifier's under the key None, or one for each finding by its name."""
        rules = {None: self.model["rules"], **self.model["rules"].get("findings", {})}
        return {finding: own["screening"] for finding, own in rules.items() if "screening" in own}

    def read(self, path: str) -> np.ndarray:
        """A file's preprocessed pixels `[channels, H, W]` in [0, 1]."""
        given = self.model["preprocessing"]
        square = SQUARES[given["kind"]]
        pixels = read_square(
            Path(path), lambda image: square(image, **given["settings"]), given["least_side"], given["bits"]
        )
        return pixels.astype(np.float32) / 255

    def predict(
        self,
        known: dict[str, list[str]],
        read: Callable[[int], np.ndarray],
        size: Callable[[int], tuple[int, ...]],
        files: Staging | None = None,
    ) -> Tables:
        """Predict and decide.

        Args:
            known: Each image's `id`, any `patient`, and the other columns of its table.
            read: Gives the pixels at a position.
            size: Gives that picture's own height and width, at which a mask is made.
            files: Takes the masks.
        """
        ids, columns_of = known["id"], {name: self.model[name] for name in ("eye_column", "visit_column")}
        patients = numbered(known.get("patient", ids))
        examinations = Examinations.of(ids, patients.tolist(), known, **columns_of) if self.screens else None
        rows: Rows = [{"id": name, "refer": True, "reason": "unreadable"} for name in ids]
        for start in range(0, len(ids), self.at_once):
            images = {}
            for position in range(start, min(start + self.at_once, len(ids))):
                try:
                    images[position] = read(position)
                except InputError as error:
                    print(f"Unreadable, so it has no prediction: {error}", file=sys.stderr)
            sizes = [list(map(size, images))] if self.model["pictures"] else []
            columns = self._columns(np.stack(list(images.values())), *sizes) if images else {}
            for position, pictures in zip(images, columns.pop("pictures", ()), strict=False):
                for kind, picture in pictures.items() if files else ():
                    picture.save(files.path(kind, ids[position]), compress_level=1)  # type: ignore[union-attr]
            for position, values in zip(images, zip(*columns.values(), strict=True), strict=True):
                rows[position] = {"id": ids[position]} | dict(zip(columns, values, strict=True))
        if all(len(row) == 3 for row in rows):
            raise InputError("None of the images could be read.")
        for row, patient in zip(rows, known.get("patient", ()), strict=False):
            row["patient"] = patient
        elsewhere, site_features = self._site(rows, patients)
        warnings = [elsewhere] if elsewhere else []
        decided = [] if examinations is None else self._patients(rows, examinations, bool(warnings), warnings)
        for warning in dict.fromkeys(warnings):
            print(f"Warning: {warning}", file=sys.stderr)
        return Tables(rows, decided, site_features)

    def _site(self, rows: Rows, patients: np.ndarray) -> tuple[str | None, Rows]:
        """Any warning of another site, and the patients' site features. It takes the coordinates out of the rows."""
        placed, check = [row.pop("site_coordinates", None) for row in rows], self.model["rules"].get("familiarity")
        shown = np.flatnonzero([row["reason"] != "unreadable" for row in rows])
        if not (check and len(shown)):
            return None, []
        coordinates = np.array([placed[row] for row in shown]) if check["sites"] else None
        flagged = np.array([rows[row]["reason"] == "unfamiliar" for row in shown])
        warning = check_site(check, flagged, coordinates, patients[shown], "patient" in rows[0])[1]
        if coordinates is None:
            return warning, []
        names = np.array([rows[row].get("patient", rows[row]["id"]) for row in shown], object)
        columns = site_feature_columns(check["sites"], coordinates, patients[shown], names)
        return warning, [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def _run(self, images: np.ndarray, draws: np.ndarray) -> Columns:
        inputs = {"images": images, "draws": draws} if self.model["draws"] else {"images": images}
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, inputs), strict=True))

    def _drawn(self, images: np.ndarray, plain: Columns, rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The outputs for these draws. Where a mask's draw misses a part of the image, the plain pass stands in."""
        results = self._run(images[rows], draws)
        if "covered" not in results:
            return results["outputs"]
        return np.where(results["covered"][:, None], results["outputs"], plain["outputs"][rows])

    def _columns(self, images: np.ndarray, *sizes: list[tuple[int, ...]]) -> Columns:
        count, rules = self.model["draws"], self.model["rules"]
        plain = self._run(images, np.zeros(len(images), np.int64))
        draws = plain["outputs"][:, None]
        if count:
            passes = np.arange(len(images) * count)
            parts = np.split(passes, range(self.at_once, len(passes), self.at_once))
            outputs = np.concatenate([self._drawn(images, plain, part // count, 1 + part % count) for part in parts])
            draws = outputs.reshape(len(images), count, *outputs.shape[1:])
        if np.isnan(draws).any():
            raise InputError("The network's output is NaN.")
        columns = self.task.image_columns(self.model, draws if sizes else draws.astype(np.float64), *sizes)
        check = rules.get("familiarity")
        unfamiliar = plain["distance"] > check["threshold"] if check else np.zeros(len(images), bool)
        causes = {"unreadable": plain["blank"], "unfamiliar": unfamiliar, "uncertain": columns["refer"]}
        reasons = np.select(list(causes.values()), list(causes), "").astype(object)
        columns |= {"refer": reasons != "", "reason": reasons}
        columns |= {key: own | unfamiliar | plain["blank"] for key, own in columns.items() if key.startswith("refer_")}
        columns |= {"site_coordinates": plain["site_coordinates"]} if "site_coordinates" in plain else {}
        return columns | ({"radius": np.floor(plain["radius"] * 1e5) / 1e5} if "radius" in plain else {})

    def _patients(self, rows: Rows, examinations: Examinations, is_elsewhere: bool, warnings: list[str]) -> Rows:
        names, decided = [rows[first].get("patient", rows[first]["id"]) for first in examinations.firsts], []
        for finding, rule in self.screens.items():
            columns, said = decide(
                np.array([row.get(f"p_{finding or 'positive'}", np.nan) for row in rows]),
                np.array([_reason(row, finding) for row in rows], object),
                examinations,
                rule["thresholds"],
                Protocol(**rule["protocol"]),
                rule["curves"],
                are_named="patient" in rows[0],
                another_site=is_elsewhere,
            )
            if not any(columns["visit"]):
                del columns["visit"]
            for name, values in zip(names, zip(*columns.values(), strict=True), strict=True):
                row = {"patient": name} | dict(zip(columns, values, strict=True))
                decided.append(row | {"finding": finding} if finding else row)
            warnings += said
        return decided


def _with_infinities(entry: dict[str, Any]) -> Any:
    """JSON has no infinity, so `model.json` writes a threshold that nothing reaches as {"infinity": 1} or −1."""
    return entry["infinity"] * np.inf if entry in ({"infinity": 1}, {"infinity": -1}) else entry


def _reason(row: dict[str, Any], finding: str | None) -> str:
    """An image's reason for referral, as one finding's rule sees it: doubt about another finding does not count."""
    return "" if finding and row["reason"] == "uncertain" and not row[f"refer_{finding}"] else row["reason"]
