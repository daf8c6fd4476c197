"""Time each hot path beside its peers. Each is first checked against a plain reference."""

import argparse
import json
import platform
import tempfile
from dataclasses import replace
from pathlib import Path

import callback
import certificates
import detectors
import exported
import flows
import images
import masks
import on_device
import prediction
import torch
import training
import tta
from contest import Bench, measure

from uq_lightning.cli.command import reuse_freed_memory

GROUPS = {
    "augmentation": images.augmentation,
    "draws": prediction.draws,
    "tta": tta.contest,
    "callback": callback.calibration,
    "masks": masks.metrics,
    "ood": detectors.baselines,
    "renorm": training.batch_renorm,
    "train": training.command,
    "certify": certificates.certificates,
    "heat": training.heat,
    "flow": flows.training,
    "likelihood": flows.likelihood,
    "jpeg": images.decoding,
    "retina": images.retinas,
    "input": images.input_path,
    "busy": on_device.busy,
    "export": exported.beside_uq_predict,
    "radius": prediction.radius,
    "start": prediction.cold_start,
}


def main():
    parser = argparse.ArgumentParser("python scripts/bench", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--photographs", type=Path, help="a folder of camera-size JPEGs, in place of drawn ones")
    parser.add_argument("--mnist", type=Path, help="MNIST's folder, for a flow on it beside those on the digits")
    parser.add_argument("--flow", type=Path, help="a trained flow on images, in place of one on the digits")
    parser.add_argument("--classifier", type=Path, help="a run of experiment=cifar10, in place of one on the digits")
    parser.add_argument("--quick", action="store_true", help="tiny work and one round, to see that it runs")
    parser.add_argument("--json", type=Path, default="outputs/bench.json")
    parser.add_argument("--plain-allocator", action="store_true", help="as in a user's own process")
    given = parser.parse_args()
    if not given.plain_allocator:
        reuse_freed_memory()  # as the commands do, for every side that runs in this process
    name = torch.cuda.get_device_name(given.device) if given.device.type == "cuda" else platform.machine()
    result = {"device": name, "threads": torch.get_num_threads(), "torch": torch.__version__, "rows": []}
    print("| Work | Beside | Seconds, ours | The peer's | Times as fast | Target |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(
            given.device, Path(folder), given.photographs, given.quick, given.mnist, given.flow, given.classifier
        )
        for group in given.only:
            torch.manual_seed(0)
            for contest in GROUPS[group](bench):
                rows = measure(bench.sized(contest, replace(contest, rounds=1, warm_up=False)), given.device)
                print(*map(line, rows), sep="\n", flush=True)
                result["rows"] += rows
                given.json.parent.mkdir(parents=True, exist_ok=True)
                given.json.write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")


def line(row):
    ratio = "{median:.2f} ({least:.2f} to {most:.2f})".format(**row["ratio"])
    target = f"{row['target']:.2g}" + ("" if row["met"] else ", missed")
    cells = (row["work"], row["peer"], *(f"{row[key]['median']:.3g}" for key in ("ours", "theirs")), ratio, target)
    return f"| {' | '.join(cells)} | {row['note']}".rstrip()


if __name__ == "__main__":
    main()
