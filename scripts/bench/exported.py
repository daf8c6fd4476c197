"""An export beside `uq-predict`."""

import subprocess
import sys
from functools import partial

from contest import TINY, Contest
from images import photographs


def beside_uq_predict(bench):
    count, export = bench.sized(300, 20), bench.folder / "export"
    folder = photographs(bench.folder / "exported", count, (256, 256))
    data = ("data=folder", f"data.images={folder}", "predictor=one_pass", "trainer.max_steps=0")
    run, _ = bench.train(*data, *bench.sized((), TINY))
    bench.run("uq-export", f"checkpoint={run}", f"output_dir={export}")  # which checks it against the model
    for title, images, target in (("one image, cold", folder / "a" / "0.jpg", 3), (f"{count} images", folder, 1)):
        command = [sys.executable, export / "predict.py", images, bench.folder / f"{images.stem}.csv"]
        ours = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
        output = bench.folder / f"predicted_{images.stem}"  # no command replaces the results of other input
        given = (f"checkpoint={run}", f"input={images}", f"output_dir={output}", "accelerator=cpu")
        peers = {"uq-predict": (partial(bench.run, "uq-predict", *given), target)}
        yield Contest(f"An exported ResNet18 on {title}", ours, peers, 3, warm_up=False)
