import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import SCORED, metrics


def test_the_wheel_works_outside_the_checkout(tmp_path):
    root, source, site = Path(__file__).parents[2], tmp_path / "source", tmp_path / "site"
    for name in ("uq_lightning", "conf"):
        shutil.copytree(root / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")

    def files(folder):
        return {
            path.relative_to(folder) for path in folder.rglob("*") if path.suffix in (".py", ".yaml", ".html", ".md")
        }

    assert files(site / "uq_lightning") == files(root / "uq_lightning") | {"conf" / p for p in files(root / "conf")}
    program = f"import uq_lightning.cli.train as t; assert t.__file__.startswith({str(site)!r}); t.main()"
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", program, *SCORED], cwd=tmp_path, env=environment, check=True)
    assert metrics(next(tmp_path.glob("outputs/*")))["test/accuracy"] > 0.6
