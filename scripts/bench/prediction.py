"""Test-time augmentation, a Lipschitz network's radius, and starting up."""

import copy
import subprocess
import sys
from functools import partial

import numpy as np
import torch
from contest import TINY, Contest
from images import photographs, torchvision_recipe
from on_device import bare_passes

import uq_lightning as uq
from uq_lightning.models import Model

DRAWS = 128


def draws(bench):
    from torch_uncertainty.datasets.utils import TTADataset
    from torch_uncertainty.methods.zero import Zero

    device, on_cpu = bench.device, bench.device.type == "cpu"
    classes = uq.data.Classes(tuple("01234"))
    architecture = bench.sized(uq.nn.Timm("resnet50.a1_in1k"), uq.nn.Timm("test_resnet", pretrained=False))
    model = Model(architecture, uq.tasks.Multiclass(classes), uq.data.Resize(224)).to(device).eval()
    model = model.bare(
        partial(uq.predictors.TestTimeAugmentation, augment=uq.data.Augmentation.fundus_paper(), draws=DRAWS)
    )
    images, recipe = torch.rand(1 if on_cpu else 16, 3, 224, 224, device=device), torchvision_recipe(224)
    plain = copy.deepcopy(model.network.body)  # in the channels-last format, which is its fastest
    size = 8 if on_cpu else DRAWS  # a CPU takes twice as long over all draws in one batch

    class InParts(torch.nn.Sequential):
        def forward(self, views):
            return torch.cat(
                list(map(super().forward, views.contiguous(memory_format=torch.channels_last).split(size)))
            )

    wrapper, expected = Zero(InParts(plain), num_tta=DRAWS, filter_views=1.0).eval(), model.predict(images).probs

    class Augmented(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return recipe(self.tensors[0][index])

    @torch.no_grad()
    def loop():
        for image in images:
            views = torch.stack([recipe(image) for _ in range(DRAWS)])
            InParts(plain)(views).softmax(1).median(0)

    @torch.no_grad()
    def wrapped():
        for views in torch.utils.data.DataLoader(TTADataset(Augmented(images), DRAWS), DRAWS):
            wrapper(views)

    ways = [("by default", uq.Inference()), ("compiled", uq.Inference("auto", compile=True))]
    for title, inference in bench.sized(ways, ways[:1]):
        fast = model.accelerated(inference)
        precision = fast.deployment.precision
        np.testing.assert_allclose(fast.predict(images).probs, expected, atol=1e-4 if precision == "float32" else 0.02)
        bare = bare_passes(fast.deployment.network, (3, 224, 224), len(images) * DRAWS, device)
        peers = {"The same network on ready tensors": (bare, 0.9)}
        if not inference.compile:  # they could be compiled and put in half precision as well as ours
            peers |= {"A loop with torchvision": (loop, 1), "torch-uncertainty": (wrapped, 1)}
        work = f"{DRAWS} draws of ResNet50, {title}, {precision}"
        yield Contest(work, partial(fast.predict, images), peers, 3, warm_up=not on_cpu)


def radius(bench):
    architecture, classes = uq.nn.LipschitzConvNet(), uq.data.Classes(tuple("0123456789"))
    frozen = (
        Model(architecture, uq.tasks.Multiclass(classes), uq.data.Resize(28, 1)).network.to(bench.device).verified()
    )
    batches = torch.rand(20, bench.sized(256, 1), 1, 28, 28, device=bench.device)
    peers = {"Its plain pass": (lambda: list(map(frozen, batches)), 1 / 1.2)}
    work = "A Lipschitz network's pass and radius, 5,120 images"
    yield Contest(work, lambda: [frozen.radius(images, frozen(images)) for images in batches], peers, 15)


def cold_start(bench):
    folder = photographs(bench.folder / "small", 20, (256, 256))
    resnet = ("data=folder", f"data.images={folder}", "calibration=none", "referral=none", *bench.sized((), TINY))
    recipes = {
        "the digits' network": ("experiment=digits", *bench.sized((), ["network.widths=[4]"])),
        "32 draws of ResNet18": resnet,
    }
    imports = partial(subprocess.run, [sys.executable, "-c", bench.sized("import torch, torchvision", "")], check=True)
    for name, settings in recipes.items():
        run, _ = bench.train(*settings, "trainer.max_steps=0")
        image, output = folder / "a" / "0.jpg", bench.folder / f"predicted_{run.name}"
        given = (f"checkpoint={run}", f"input={image}", f"output_dir={output}", f"accelerator={bench.device.type}")
        predict = partial(bench.run, "uq-predict", *given)
        predict()
        written = np.loadtxt(output / "predictions.csv", delimiter=",", skiprows=1, usecols=2)
        np.testing.assert_allclose(written, uq.load(run).predict(image).confidence[0], atol=1e-3)
        peers = {"Importing torch and torchvision": (imports, 1 / 1.5)}
        yield Contest(f"uq-predict on one image, {name}", predict, peers, 5, warm_up=False)
