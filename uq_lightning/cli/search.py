"""The sampler of a hyperparameter search that can be resumed."""

import json
import os
from pathlib import Path
from typing import Any

from optuna.samplers import TPESampler

from uq_lightning.cli.command import SWEEP_FOLDER
from uq_lightning.core.files import write_text


class ResumableTPE(TPESampler):
    """Proposes for each trial what it proposed before, which it keeps in the sweep's `proposals.json`.

    A seed is not enough: once a failed trial has been run again, its result would change every later proposal.
    """

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        proposed = super().sample_independent(study, trial, param_name, param_distribution)
        return _first_proposal(f"{trial.number} {param_name} {param_distribution}", proposed)

    def sample_relative(self, study: Any, trial: Any, search_space: dict[str, Any]) -> dict[str, Any]:
        proposed = super().sample_relative(study, trial, search_space)
        return {
            name: _first_proposal(f"{trial.number} {name} {search_space[name]}", proposed[name]) for name in proposed
        }


def _first_proposal(key: str, proposed: Any) -> Any:
    path = Path(os.environ[SWEEP_FOLDER], "proposals.json")
    proposals = json.loads(path.read_bytes()) if path.exists() else {}
    if key not in proposals:
        write_text(path, json.dumps(proposals | {key: proposed}, indent=2) + "\n")
    return proposals.get(key, proposed)
