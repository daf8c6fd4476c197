import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration


@pytest.mark.skipif(not hasattr(backend_registration, "_DummyBackendModule"), reason="the stand-in needs a newer torch")
def test_every_module_predictor_and_step_on_a_stand_in_for_a_gpu():
    tests = Path(__file__).with_name("on_device.py")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", tests], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-20_000:]
