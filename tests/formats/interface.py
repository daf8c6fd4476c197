"""Lists what a release promises: the names, arguments and settings that its manual shows.

At a release, `python tests/formats/interface.py > tests/formats/released.json` renews the promise.
"""

import inspect
import json
import re
import runpy
from importlib.resources import files
from pathlib import Path

import yaml
from hydra.utils import get_object

import uq_lightning as uq

ROOT = Path(__file__).parents[2]
CONF = Path(str(files("uq_lightning.conf").joinpath("train.yaml"))).parent
MODEL, RECORD = "uq_lightning.models.Model", "uq_lightning.core.record.Record"


def arguments(function):
    """Each as `name` or `name=default`, with `*` before those that are by keyword only."""
    found = []
    for each in inspect.signature(function).parameters.values():
        stars = {each.KEYWORD_ONLY: "*, ", each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = "" if each.default is each.empty else "=" + re.sub(r" at 0x\w+", "", repr(each.default))
        if each.name != "self":  # a call cannot name `*args` or `**keywords`, so their names may change
            found.append(stars if stars in ("*", "**") else stars + each.name + default)
    return found


def member(owner, name):
    value = getattr(owner, name)
    return arguments(value) if callable(value) else None


def keys(node, prefix=""):
    if not isinstance(node, dict):
        return []
    own = [(f"{prefix}{key}", value) for key, value in node.items() if key not in ("defaults", "hydra", "_target_")]
    return [name for key, value in own for name in (key, *keys(value, f"{key}."))]


def merged(first, second):
    both = {key: merged(first[key], each) for key, each in second.items() if isinstance(first.get(key), dict) and each}
    return first | second | both


def configs():
    texts = {path.relative_to(CONF).as_posix(): path.read_text(encoding="utf-8") for path in CONF.rglob("*.yaml")}
    contents = {name: yaml.safe_load(text) or {} for name, text in texts.items()}

    def with_groups(name):
        """A key that moves into a group, or into a file that this one includes, is still set in the same way."""
        content, included = contents[name], {}
        for entry in content.get("defaults", ()):
            if isinstance(entry, str) and entry != "_self_":
                included |= contents.get(Path(name).with_name(f"{entry}.yaml").as_posix(), {})
        chosen = [each for entry in content.get("defaults", ()) if isinstance(entry, dict) for each in entry.items()]
        groups = {group.removeprefix("override /"): option for group, option in chosen}
        for_images = {group: re.sub(r"\$\{if_points:.*,(\w+)}", r"\1", str(each)) for group, each in groups.items()}
        files = {group: f"{group}/{option}.yaml" for group, option in for_images.items()}
        options = {group: contents.get(file) and with_groups(file) for group, file in files.items()}
        return merged(options, merged(included, content))

    return {name: keys(with_groups(name)) if isinstance(each, dict) else [] for name, each in contents.items()}


def public_names():
    """The page on the API shows each of these, with its arguments."""
    for name in uq.__all__:
        found = getattr(uq, name)
        if inspect.ismodule(found):
            yield from (f"uq_lightning.{name}.{each}" for each in getattr(found, "__all__", ()))
        else:
            yield f"uq_lightning.{name}"


def members(path, shown):
    """Of this package's own methods and attributes, those that are shown. The others are hooks, and may change."""
    found = get_object(path)
    owners = [owner for owner in getattr(found, "__mro__", ()) if owner.__module__.startswith("uq_lightning")]
    return {f"{path}:{name}": member(found, name) for owner in owners for name in vars(owner) if name in shown}


def listing(manual, results=(MODEL, RECORD)):
    python = " ".join(re.findall(r"```python\n(.*?)```", manual, re.S))
    # What an example uses or defines, and what the text names by itself.
    shown = {*re.findall(r"(?:\.|def )([a-z]\w*)", python), *re.findall(r"`(?:model\.|record\.)?(\w+)[`(]", manual)}
    shown |= {name for listed in re.findall(r"members: \[(.*?)\]", manual) for name in listed.split(", ")}
    names = {}
    for path in public_names():
        found = get_object(path)
        names[path] = None if inspect.isclass(found) and issubclass(found, Exception) else arguments(found)
    for path in (*names, *results):
        names |= members(path, shown)
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", manual, re.S))))
    settings = {
        name: [key for key in each if set(key.split(".")) <= words]
        for name, each in configs().items()
        if Path(name).stem in words or "/" not in name
    }
    return {"names": names, "settings": settings}


def written(promise):
    """As JSON with a line for each name."""
    parts = (
        f' "{part}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(each[key])}" for key in sorted(each))
        + "\n }"
        for part, each in promise.items()
    )
    return "{\n" + ",\n".join(parts) + "\n}"


if __name__ == "__main__":
    generate = runpy.run_path(str(ROOT / "scripts" / "config_reference.py"))["on_page_markdown"]
    pages = (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))
    print(written(listing("\n".join(generate(page.read_text(encoding="utf-8")) for page in pages))))
