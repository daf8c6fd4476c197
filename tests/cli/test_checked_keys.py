"""The keys that a command checks for itself, before it imports torch."""

import gc
import subprocess
import sys
import weakref

import pytest
from omegaconf import OmegaConf
from pydantic import ValidationError

from uq_lightning.cli.command import Names, explain, importing, validated
from uq_lightning.cli.export import export
from uq_lightning.cli.sample import sample


@pytest.mark.parametrize(("given", "expected"), [(None, []), ([], []), ("lab", ["lab"]), (["a", 7], ["a", "7"])])
def test_names_are_one_several_or_none(given, expected):
    assert validated({"imports": given, "other": 1}, imports=Names) == {"imports": expected, "other": 1}


@pytest.mark.parametrize("command", [export, sample])
@pytest.mark.parametrize("count", [0, 2.5, True, "many"])
def test_a_wrong_count_is_refused_by_name(command, count):
    with pytest.raises(ValidationError) as refusal:
        command.__wrapped__(OmegaConf.create({"count": count, "imports": [], "validations": [], "workers": None}))
    assert explain(refusal.value).startswith("count: Input should be ")
    assert explain(refusal.value).endswith(f"not {count!r}")


def test_a_jobs_garbage_is_freed_before_the_next_jobs_imports():
    class Model:
        pass

    model = Model()
    model.trainer = [model]
    kept = weakref.ref(model)
    del model
    with importing():
        assert not gc.isenabled()
    assert (kept(), gc.isenabled()) == (None, True)


def test_no_command_imports_torch_before_it_has_read_its_arguments():
    commands = ("train", "evaluate", "predict", "sample", "export", "compare", "dashboard", "adapt", "monitor")
    code = f"import sys, {', '.join(f'uq_lightning.cli.{name}' for name in commands)}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
