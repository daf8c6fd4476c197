"""The data on which an earlier release fitted the models of `1-probes`."""

from pathlib import Path

import numpy as np
from PIL import Image


def write_clinic(folder: Path, shade: int = 0) -> None:
    """Both eyes of 30 patients. Every third has glaucoma in one, which sorts before `normal`."""
    (folder / "images").mkdir(parents=True)
    rows = ["image,patient,eye,label,findings\n"]
    down, across, channel = np.mgrid[:16, :16, :3]
    for number in range(60):
        is_ill, side = number % 6 == 0, ("left", "right")[number % 2]
        pixels = (
            60 + (down * (number + 3) + across * (number**2 % 17 + 1) + 29 * channel) % 97 + 60 * is_ill * (down < 8)
        )
        Image.fromarray((pixels + shade).astype(np.uint8)).save(folder / "images" / f"{number:02}.png")
        findings = "|".join(["cupping"] * is_ill + ["drusen"] * (number % 4 == 0)) or "No Finding"
        rows.append(f"{number:02},p{number // 2},{side},{'glaucoma' if is_ill else 'normal'},{findings}\n")
    (folder / "labels.csv").write_text("".join(rows))
