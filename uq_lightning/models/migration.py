"""What earlier formats of `model.pt` meant, in the present format's terms."""

from typing import Any

# Arguments that format 1 did not store, and whose defaults mean something else than it did: by class, as they were.
_UNSTORED: dict[str, dict[str, Any]] = {
    "Splitting": {"stratum": "highest"},
}


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a model file, or of a checkpoint's model, in the present format."""
    return _from_first(content) if content["format_version"] == 1 else content


def _from_first(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held the private part of its provenance itself."""
    content = {key: value if key == "weights" else _completed(value) for key, value in content.items()}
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
    if isinstance(plain, dict):
        return _UNSTORED.get(str(plain.get("kind")), {}) | {key: _completed(value) for key, value in plain.items()}
    return plain
