"""The class names and splits of a YOLO dataset, from its ``data.yaml`` or Darknet's plain lists."""

import posixpath
import re
from pathlib import Path
from typing import Any, NamedTuple

from pedestrian_ext.data.formats.text import lines, read_text, whole
from pedestrian_ext.data.formats.tree import Tree, is_split_list, split_of
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError


class Settings(NamedTuple):
    names: dict[int, str]  # empty if no file gives them
    splits: dict[str, list[str]]  # lists of images, and folders ending in '/'; empty if paths must tell
    keypoints: bool = False


def label_folder(image_folder: str) -> str:
    return re.sub(r"(^|.*/)images/", r"\1labels/", image_folder, count=1)


def read_settings(tree: Tree, notes: list[str]) -> Settings:
    yamls = [
        name
        for name in tree.candidates(".yaml", ".yml")
        if tree.only or stem(name) == "data" or re.search(rb"\bnames\W?\s*:", tree.head(name, 65536))
    ]
    if yamls:
        file = min(yamls, key=lambda name: (name.count("/"), stem(name) not in ("data", "dataset")))
        if len(yamls) > 1:
            notes.append(f"Classes and splits are from {file}. Give another YAML file's path to use that.")
        content = _load(tree.root / file)
        names = _class_names(content["names"], tree.root / file)
        return Settings(names, _splits(tree, file, content, notes), "kpt_shape" in content)
    names = {}
    for file in tree.ending(".names", "classes.txt", "_darknet.labels")[:1]:
        names = _class_names(read_text(tree.root / file).strip().split("\n"), tree.root / file)
    if not names:
        notes.append(
            "No file names the classes, so they go by number. classes (--classes person=0) names one."
        )
    # Reversed, so that train.txt takes the place of trainval.txt.
    lists = [name for name in reversed(tree.candidates(".txt")) if is_split_list(name)]
    return Settings(names, {split_of(stem(n)): [n] for n in lists if any(lines(tree.root / n))})


def _load(path: Path) -> dict[str, Any]:
    import yaml

    try:
        # This loader gives only strings, so that a class called 'no' or '007' keeps its name.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None
    if not isinstance(content, dict) or not isinstance(content.get("names"), dict | list):
        raise InputError(f"{path} has no list 'names'. Add the class names.")
    return content


def _class_names(given: list[Any] | dict[str, Any], path: Path) -> dict[int, str]:
    pairs = given.items() if isinstance(given, dict) else enumerate(given)
    names: dict[int, str] = {}
    for index, name in pairs:
        if not isinstance(name, str) or not name.strip() or name.strip() in names.values():
            raise InputError(f"{path}: class {index} needs a name of its own. Correct it, or remove the gap.")
        names[whole(index, str(path), "class number")] = name.strip()
    return names


def _splits(tree: Tree, file: str, content: dict[str, Any], notes: list[str]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for split in ("train", "val", "test"):
        given = content.get(split) or (split == "val" and content.get("valid")) or []
        entries = [e for e in (given if isinstance(given, list) else [given]) if e not in ("null", "~")]
        if not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"{tree.root / file}: '{split}' must be a path or a list of paths. Correct it.")
        found = [place for entry in entries if (place := _resolve(tree, file, entry))]
        if len(found) < len(entries):
            # Roboflow names all three folders, whether or not it exported them.
            if found or split == "train":
                raise InputError(f"{tree.root / file}: '{split}' names a path that is absent. Correct it.")
            notes.append(f"{file} names a {split} split, but {entries[0]} is absent.")
        elif found in splits.values():
            notes.append(f"{file} gives {split} the images of another split, so that entry is not used.")
        elif found:
            splits[split] = found
    return {split: [place.removeprefix("./") for place in found] for split, found in splits.items()}


def _resolve(tree: Tree, file: str, entry: str) -> str | None:
    """The longest ending of the path that exists here: its start often belongs to another computer."""
    steps = [step for step in entry.replace("\\", "/").split("/") if step not in ("", ".", "..")]
    for start in range(len(steps) or 1):
        for base in (posixpath.dirname(file), ""):
            place = posixpath.normpath(posixpath.join(base, *steps[start:]))
            if place.lower().endswith(".txt") and (tree.root / place).is_file():
                return place
            folder = f"{place}/"
            if (tree.image_root / folder).is_dir() or (tree.root / label_folder(folder)).is_dir():
                return folder
    return None
