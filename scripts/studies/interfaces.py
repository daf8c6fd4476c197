"""The share of each feature's time that goes to its limit: the bare network, and the decoding of files.

Usage: taskset --cpu-list 0 python scripts/studies/interfaces.py FOLDER [small|large] [WORDS OF A JOB]

Each job runs in this process on one core, where a timer samples the stacks. Imports are start-up, and do not count.
For each job, the files that take most of the remaining time go to stderr.
"""

import logging
import re
import runpy
import signal
import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import entry_points
from itertools import count
from pathlib import Path
from traceback import walk_stack
from unittest import mock

import lightning
import numpy as np
import torch
from PIL import Image
from runs import print_table
from torchvision import datasets, transforms

import uq_lightning as uq

# By size: the images, their side, how many of them the costly jobs take, the draws of a certificate, and the network.
SIZES = {
    "small": (4000, 32, 64, 1000, ("network=small", "network.widths=[16,32,64]", "network.depth=1")),
    "large": (100, 224, 4, 100, ("network.name=resnet18", "network.pretrained=false")),
}
# Opening a file counts as decoding: a thread that decodes is mostly sampled there, where it releases the GIL.
LIMIT = re.compile(
    r"torch/nn/modules/(?!module)|torch/autograd/graph|timm/|onnxruntime/|uq_lightning/flows/(gated|dynamics)"
    r"|PIL/|io/images/pictures"
)
OWN = re.compile(r"(uq_lightning|support)/(.*)")


def share_in_limit(work):
    """Python handles a signal only once a kernel has returned, so each sample weighs the time since the last."""
    seconds, last = Counter(), time.process_time()

    def sample(*_):
        nonlocal last
        files = [each.f_code.co_filename for top in sys._current_frames().values() for each, _ in walk_stack(top)]
        own = next((found[2] for found in map(OWN.search, files) if found), "other")
        if not any(name.startswith("<frozen importlib") for name in files):
            seconds["limit" if any(map(LIMIT.search, files)) else own] += time.process_time() - last
        last = time.process_time()

    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.002, 0.002)
    try:
        with redirect_stdout(sys.stderr):
            work()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    print("Seconds:", {name: round(spent, 1) for name, spent in seconds.most_common(7)}, file=sys.stderr)
    return f"{seconds['limit'] / max(seconds.total(), 1e-9):.0%} of {seconds.total():.1f} s"


def photographs(folder, number, side):
    random = np.random.default_rng(0)
    for index in range(number):
        (folder / str(index % 2)).mkdir(parents=True, exist_ok=True)
        colours = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
        colours.resize((side, side), Image.Resampling.BICUBIC).save(folder / str(index % 2) / f"{index}.jpg")
    return folder


class Stock(lightning.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, images):
        return self.network(images)

    def validation_step(self, batch):
        self(batch[0])


def jobs(folder, number, side, few, noise_draws, network):
    """Gives each feature, interface and its work."""
    files, outputs = photographs(folder / "images", number, side), (folder / f"run{each}" for each in count())
    data = ("data=folder", f"data.images={files}", "cache=null")

    def command(name, *settings):
        output = next(outputs)
        with mock.patch.object(sys, "argv", [name, *settings, f"output_dir={output}"]), redirect_stdout(sys.stderr):
            entry_points(group="console_scripts")[name].load()()
        return output

    def exported(export):
        line = ["predict.py", str(files), f"{next(outputs)}.csv"]
        with mock.patch.object(sys, "argv", line), mock.patch.object(sys, "path", [str(export), *sys.path]):
            runpy.run_path(str(export / "predict.py"), run_name="__main__")

    def validate(callback):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(accelerator="cpu", callbacks=[callback], **quiet)
        trainer.validate(Stock(model.network), torch.utils.data.DataLoader(dataset, 32), verbose=False)

    dataset = datasets.ImageFolder(files, transforms.ToTensor())
    home = ("data=folder", f"data.images={photographs(folder / 'home', 60, side + 1)}", "cache=null")
    untrained = (*home, *network, f"preprocessing.size={side}", "trainer.max_steps=0", "evaluations=[]", "callbacks=[]")
    for feature, predictor, callback in (
        ("One pass, and calibration", "predictor=one_pass", uq.callbacks.Calibration()),
        ("8 draws", "predictor.draws=8", uq.callbacks.TestTimeAugmentation(uq.data.Augmentation(rotation=10), 8)),
    ):
        run = command("uq-train", *untrained, predictor)
        model, checkpoint = uq.load(run), f"checkpoint={run}"
        yield feature, "`uq-predict`", partial(command, "uq-predict", checkpoint, f"input={files}")
        yield feature, "`uq-eval`", partial(command, "uq-eval", checkpoint, *data)
        yield feature, "Python", partial(model.predict, files)
        yield feature, "Callback", partial(validate, callback)
        yield feature, "Export", partial(exported, command("uq-export", checkpoint))

    some = torch.utils.data.Subset(dataset, range(0, number, number // few))
    checkpoint = (f"checkpoint={command('uq-train', *untrained, 'predictor=one_pass')}", "sigma=0.25")
    for feature, name, evaluation, settings in (
        ("Certificates", "certified", partial(uq.evaluations.CertifiedAccuracy, 0.25, [0.25]), {"draws": noise_draws}),
        ("Attacks", "attacks", partial(uq.evaluations.Attacks, sigma=0.25), {"steps": 20}),
    ):
        given = [f"evaluations.{name}.{key}={value}" for key, value in (settings | {"max_images": few}).items()]
        yield feature, "`uq-eval`", partial(command, "uq-eval", *checkpoint, *data, f"evaluations=[{name}]", *given)
        yield feature, "Python", partial(uq.evaluate, model.network, some, evaluations=[evaluation(**settings)])
        yield feature, "Callback", partial(validate, uq.callbacks.Evaluate([evaluation(**settings)], max_images=few))

    field = ("model=flow_matching", "network=flow_unet_small", f"preprocessing.size={min(side // 2, 32)}")
    run = command("uq-train", *home, *field, "preprocessing=thumbnail", "trainer.max_steps=5", "evaluations=[]")
    flow, files = uq.load(run), photographs(folder / "few", few, side)
    yield "A flow's likelihood", "`uq-predict`", partial(command, "uq-predict", f"checkpoint={run}", f"input={files}")
    yield "A flow's likelihood", "Python", partial(flow.predict, files)
    yield "A flow's samples", "`uq-sample`", partial(command, "uq-sample", f"checkpoint={run}", "count=256")
    yield "A flow's samples", "Python", partial(flow.sample, 256)


def main(folder, size=None, words=""):
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    rows = {}
    for name in [size] if size else SIZES:
        for feature, interface, work in jobs(folder / name, *SIZES[name]):
            if words in f"{feature} {interface}":
                print(f"== {name}: {feature}, {interface}", file=sys.stderr)
                row = rows.setdefault((feature, interface), {"Feature": feature, "Through": interface})
                row[name.capitalize()] = share_in_limit(work)
    print_table(list(rows.values()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
