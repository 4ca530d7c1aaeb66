"""The files of a dataset, listed once, by which readers recognise their layout and find their images."""

import itertools
import operator
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cached_property, lru_cache
from pathlib import Path

from pedestrian_ext.data import cache
from pedestrian_ext.data.images import IMAGE_SUFFIXES
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError

UNSPLIT = "all"
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_LABEL_FOLDERS = ("annotations", "annotation", "gt", "labels")
_IMAGE_FOLDERS = {"labels": "images", "Annotations": "JPEGImages"}
_LABEL_SUFFIXES = (".json", ".odgt", ".txt", ".xml", ".mat", ".ini", ".yaml", ".yml", ".names", ".labels")


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name.lower())


@lru_cache(maxsize=1024)
def split_of(name: str) -> str:
    """The split that a relative path names. Its last such word decides."""
    return next((_SPLIT_WORDS[word] for word in reversed(words(name)) if word in _SPLIT_WORDS), UNSPLIT)


def is_split_list(name: str) -> bool:
    return stem(name).lower() in _SPLIT_WORDS


def split_lists(names: Sequence[str]) -> dict[str, list[str]]:
    """Lists of images by split. One called trainval serves only where no train list lies beside it."""
    lists = [
        n for n in names if stem(n).lower() != "trainval" or n.replace("trainval.", "train.") not in names
    ]
    return grouped(lists, lambda name: split_of(stem(name)))


def grouped(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return groups


def by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    return grouped(names, lambda name: name.rpartition("/")[0])


@lru_cache(maxsize=1 << 16)
def _kinship(first: str, second: str) -> tuple[int, int]:
    """How many steps two folders' paths share at the end, and at the start."""
    ours, theirs = ([step for step in folder.split("/") if step] for folder in (first, second))
    return _shared(ours[::-1], theirs[::-1]), _shared(ours, theirs)


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second, strict=False)))


def _walk(root: Path, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(root / prefix)
    if real in above:  # Links are followed, and this one leads round in a circle.
        return
    with os.scandir(root / prefix) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found"):
            continue
        if entry.is_dir():
            yield from _walk(root, f"{prefix}{entry.name}/", (*above, real))
        else:
            yield prefix + entry.name


def _places(label_file: str) -> tuple[str, str]:
    """Where a label file's image usually lies, less its suffix: in the images' folder, or beside the file."""
    own = posixpath.splitext(label_file)[0]
    usual = re.sub(r"(^|.*/)(labels|Annotations)/", lambda m: f"{m[1]}{_IMAGE_FOLDERS[m[2]]}/", own, count=1)
    return usual, own


class Tree:
    """Names are relative to ``root`` (those of images to ``image_root``), with forward slashes."""

    def __init__(self, path: Path, image_root: Path | None = None) -> None:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give a dataset's folder or its annotation file.")
        if image_root is not None and not image_root.is_dir():
            raise InputError(f"image_root {image_root} is not a folder. Give the one that holds the images.")
        self.path = self.root = path
        self.only: str | None = None  # the annotation file, if one was given rather than a folder
        if not path.is_dir():
            self.root = path.parents[1] if path.parent.name.lower() in _LABEL_FOLDERS else path.parent
            self.only = path.relative_to(self.root).as_posix()
        self.images_elsewhere = image_root is not None
        self.image_root = image_root or self.root
        self._closest: dict[tuple[str, int], tuple[int, int]] = {}

    @cached_property
    def files(self) -> list[str]:
        if self.only is None:
            return list(_walk(self.root))
        # A lone file may lie in a home folder, so only its likely companions are listed.
        settings = self.head(self.only, 65536) if self.candidates(".yaml", ".yml") else b""
        names = []
        for entry in sorted(self.root.iterdir()):
            if not entry.is_dir():
                names.append(entry.name)
            elif (
                re.search(r"image|img|annot|label|^(gt|eval|train|val|test)", entry.name.lower())
                or split_of(entry.name) != UNSPLIT
                or os.fsencode(entry.name) in settings
            ):
                names.extend(_walk(self.root, f"{entry.name}/"))
        return names

    def ending(self, *suffixes: str) -> list[str]:
        return [name for name in self.files if name.lower().endswith(suffixes)]

    def candidates(self, *suffixes: str) -> list[str]:
        """Like ``ending``, but a given annotation file is the only candidate."""
        if self.only is None:
            return self.ending(*suffixes)
        return [self.only] if self.only.lower().endswith(suffixes) else []

    def head(self, name: str, size: int = 4096) -> bytes:
        with (self.root / name).open("rb") as file:
            return file.read(size)

    def in_folders_where(self, names: Iterable[str], recognise: Callable[[bytes], object]) -> list[str]:
        """All of the files in each folder that has a recognised one, so that a damaged file is not missed."""
        found = []
        for members in by_folder(names).values():
            heads = filter(None, (self.head(name).strip() for name in members))
            if any(map(recognise, itertools.islice(heads, 5))):
                found += members
        return found

    @cached_property
    def images(self) -> list[str]:
        names = _walk(self.image_root) if self.images_elsewhere else self.files
        return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]

    @cached_property
    def images_by_folder(self) -> dict[str, list[str]]:
        return by_folder(self.images)

    @cached_property
    def _images_by_stem(self) -> dict[str, list[str]]:
        return grouped(self.images, lambda name: stem(name).lower())

    @cached_property
    def _images_by_place(self) -> dict[str, list[str]]:
        return grouped(self.images, lambda name: posixpath.splitext(name)[0])

    def find_image(self, name: str, near: str) -> str | None:
        """The image with the stem of ``name``; of several, the one whose path is most like both arguments."""
        found, folder = self._images_by_stem.get(stem(name).lower(), []), posixpath.dirname(name)
        if folder:
            if name in found:
                return name
            found = [image for image in found if self._may_stand_for(posixpath.dirname(image), folder)]
        if len(found) <= 1:
            return found[0] if found else None
        hints = {*words(folder), *words(near)}

        def likeness(image: str) -> tuple[object, ...]:
            folders = set(words(posixpath.dirname(image)))
            return (
                _kinship(posixpath.dirname(image), folder)[0],
                len(posixpath.commonpath([image, near])),
                split_of(image) == split_of(near),
                len(folders & hints),
                bool(folders & {"images", "jpegimages"}),
                posixpath.basename(image) == posixpath.basename(name),
                -len(folders - hints),
            )

        first, second = sorted(found, key=likeness, reverse=True)[:2]
        if likeness(first) == likeness(second):
            raise InputError(
                f"{self.root / near}: both {first} and {second} could be the image '{name}'. "
                "Rename one, or set image_root (--image-root) to the right folder."
            )
        return first

    def _may_stand_for(self, actual: str, named: str) -> bool:
        """Whether no folder of images at the depth of ``actual`` is more like the ``named`` one.

        Cameras number their frames alike, so a namesake in the next folder is another image.
        """
        key = named, actual.count("/")
        if key not in self._closest:
            peers = (folder for folder in self.images_by_folder if folder.count("/") == key[1])
            self._closest[key] = max(_kinship(folder, named) for folder in peers)
        return _kinship(actual, named) == self._closest[key]

    def has_image_for(self, label_file: str) -> bool:
        return any(place in self._images_by_place for place in _places(label_file))

    def image_for_label(self, label_file: str, stated: str = "") -> str:
        """The image of a file that labels just one, or else the place where it is missing.

        People rename an image and its label file together, so a ``stated`` name is only the last resort.
        """
        usual, own = _places(label_file)
        for place in (usual, own):
            if found := self._images_by_place.get(place):
                return next((name for name in found if posixpath.basename(name) == stated), found[0])
        restated = posixpath.join(posixpath.dirname(own), posixpath.basename(stated))
        for name in (own if own.lower().endswith(IMAGE_SUFFIXES) else f"{own}.jpg", restated):
            image = self.find_image(name, label_file)
            # A namesake in another split is another image.
            splits = {split_of(posixpath.dirname(path)) for path in (image or "", label_file)}
            if image and len(splits - {UNSPLIT}) < 2:
                return image
        return usual + (posixpath.splitext(stated)[1] or ".jpg")

    def image_named(self, name: str, near: str, usual_folder: str) -> str:
        """``find_image``, or else the place where the image is missing."""
        folder = "" if self.images_elsewhere else usual_folder
        return self.find_image(name, near) or posixpath.join(folder, posixpath.basename(name))

    def images_beside(self, names: Set[str]) -> list[str]:
        """The other images in the folders of these."""
        folders = by_folder(names)
        return [name for name in self.images if name not in names and name.rpartition("/")[0] in folders]

    @cached_property
    def signature(self) -> str:
        """Changes when an annotation file does, or when an image comes or goes."""
        folder = os.path.join(self.root, "")
        labels = [(name, cache.stamp(folder + name)) for name in self.ending(*_LABEL_SUFFIXES)]
        return cache.digest(labels, self.images, self.only and cache.stamp(self.path))
