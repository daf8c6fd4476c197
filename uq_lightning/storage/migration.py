"""What earlier formats of `model.pt`, of checkpoints and of records meant, in the present format's terms."""

from typing import Any


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a model file, or of a checkpoint's model, in the present format."""
    return _from_first(content) if content["format_version"] == 1 else content


def migrated_outline(outline: dict[str, Any]) -> dict[str, Any]:
    """Format 1 named a kind of model, each with parts of its own, where there is now a task."""
    outline = outline | {"predictor": list(map(_with_sequence, outline.get("predictor", ())))}
    if "task" in outline:
        return outline
    if outline["kind"] == "flow":
        task = {"kind": "DensityEstimation"} | {name: outline[name] for name in ("pixels", "solver", "exact")}
        return outline | {"task": task, "network": [outline["network"]], "predictor": [{"kind": "OnePass"}]}
    labels = outline["classes"]
    return outline | {"task": {"kind": "Multiclass", "classes": labels} if outline["kind"] == "classifier" else labels}


def migrated_module_state(state: dict[str, Any]) -> dict[str, Any]:
    """A Lightning checkpoint of 0.1 held the weights of a user's own flow twice: also as its `architecture`."""
    return {name: each for name, each in state.items() if not name.startswith("model.architecture.")}


def _with_sequence(layer: dict[str, Any]) -> dict[str, Any]:
    """Up to release 0.2, the draws of test-time augmentation were independent, and no setting said so."""
    return {"sequence": "random"} | layer if layer["kind"] == "TestTimeAugmentation" else layer


def _from_first(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held the private part of its provenance itself."""
    content = migrated_outline(
        {key: value if key == "weights" else _completed(value) for key, value in content.items()}
    )
    origin = content["provenance"]
    private = {key: origin[key] for key in ("source", "splitting", "test_digest", "trained", "seen")}
    return content | {
        "format_version": 2,
        "grouping": {},
        "provenance": {
            "evaluations": origin["evaluations"],
            "foreign": origin["foreign"],
            "count": len(origin["trained"]),
        },
        "private": private | {"network": content["network"], "is_whole": True},
    }


def _completed(plain: Any) -> Any:
    if isinstance(plain, list):
        return list(map(_completed, plain))
    if not isinstance(plain, dict):
        return plain
    if plain.get("kind") == "Labelled":  # a source with its task, which is the model's
        return _completed(plain["source"])
    if plain.get("kind") == "Splitting":  # format 1 did not store this, and the default has changed since
        plain = {"stratum": "highest"} | plain
    return {key: _completed(value) for key, value in plain.items()}
