"""The class names and splits of a YOLO dataset, from its ``data.yaml`` or Darknet's plain lists."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any, NamedTuple

from pedestrian_ext.data.formats.text import lines, read_text, whole
from pedestrian_ext.data.formats.tree import Tree, is_split_list, split_lists
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError

MAX_CLASSES = 100_000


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
    names = _listed_names(tree)
    if not names:
        notes.append(
            "No file names the classes, so they go by number. classes (--classes person=0) names one."
        )
    lists = [name for name in tree.candidates(".txt") if is_split_list(name) and not tree.has_image_for(name)]
    # Of lists at several depths, the deeper ones are left over from a conversion.
    return Settings(
        names,
        {
            split: [name for name in found if name.count("/") == min(n.count("/") for n in found)]
            for split, found in split_lists([name for name in lists if any(lines(tree.root / name))]).items()
        },
    )


def _listed_names(tree: Tree) -> dict[int, str]:
    """labelImg leaves a list in each folder, and lengthens it as new classes turn up."""
    first: dict[int, tuple[str, Path]] = {}
    for path in (tree.root / file for file in tree.ending(".names", "classes.txt", "_darknet.labels")):
        for index, name in _class_names(read_text(path).strip().split("\n"), path).items():
            known, source = first.setdefault(index, (name, path))
            if name != known:
                raise InputError(
                    f"{path}, line {index + 1}: class {index} is '{name}', but {source} has '{known}'. "
                    "Renumber the labels so that the lists agree, or remove the list that does not apply."
                )
    return {index: name for index, (name, _) in first.items()}


def _load(path: Path) -> dict[str, Any]:
    import yaml

    try:
        # This loader gives only strings, so that a class called 'no' or '007' keeps its name.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None
    if isinstance(content, dict) and "names" not in content and "nc" in content:
        count = whole(content["nc"], str(path), "class count")
        if 0 < count <= MAX_CLASSES:
            content["names"] = [str(index) for index in range(count)]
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
    base = path if isinstance(path := content.get("path"), str) else ""
    for split in ("train", "val", "test"):
        given = content.get(split) or (split == "val" and content.get("valid")) or []
        entries = [e for e in (given if isinstance(given, list) else [given]) if e not in ("null", "~")]
        if not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"{tree.root / file}: '{split}' must be a path or a list of paths. Correct it.")
        found = [place for entry in entries if (place := _resolve(tree, file, base, entry))]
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


def _resolve(tree: Tree, file: str, base: str, entry: str) -> str | None:
    """The longest ending of ``base/entry`` that exists here: its start often belongs to another computer."""
    here, entry = posixpath.dirname(file), entry.replace("\\", "/")
    literal = Path(os.path.normpath(tree.root / here / base / entry))
    # Roboflow's ../train/images means the folder beside the file, and so names no other dataset.
    leaves = re.match(r"(\.\./)+(?!(train|valid|test)/images)[^.]", entry) and not tree.images_elsewhere
    if leaves and literal.exists() and not literal.is_relative_to(tree.root):
        raise InputError(
            f"{tree.root / file}: {entry} lies outside {tree.root}. Give the folder that holds both."
        )
    joined = posixpath.join(base.replace("\\", "/"), entry)
    steps = [step for step in joined.split("/") if step not in ("", ".", "..")]
    # Only an entry that means the base itself may shrink to nothing.
    for start in range(len(steps) + (not entry.strip("./"))):
        for above in (here, ""):
            place = posixpath.normpath(posixpath.join(above, *steps[start:]))
            if place.lower().endswith(".txt") and (tree.root / place).is_file():
                return place
            folder = f"{place}/"
            if (tree.image_root / folder).is_dir() or (tree.root / label_folder(folder)).is_dir():
                return folder
    return None
