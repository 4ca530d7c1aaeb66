"""The options that say how to read a dataset, shared by the commands that open one."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pedestrian_ext.data import Dataset


def add_dataset_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options. The command adds its own positional argument ``path``."""
    options = parser.add_argument_group("reading the dataset")
    options.add_argument(
        "--format",
        dest="data_format",
        metavar="NAME",
        help="widerperson, crowdhuman, citypersons, mot, coco, voc, yolo or box-list (default: by layout)",
    )
    options.add_argument("--image-root", metavar="DIR", help="the images' folder, where it lies elsewhere")
    options.add_argument(
        "--classes", nargs="+", metavar="NAME", help="the labels to keep; NEW=A+B merges A and B into NEW"
    )
    options.add_argument("--ignore-classes", nargs="+", metavar="NAME", help="labels to make ignore regions")
    options.add_argument(
        "--label-policy",
        metavar="NAME",
        help="official (default), person, fa-yolo, yolo-rad or, for CrowdHuman, head or visible-body",
    )
    options.add_argument(
        "--split-policy", metavar="NAME", help="official (default), grouped, paper-8-2 or paper-8-1-1"
    )


def dataset_from(args: argparse.Namespace) -> Dataset:
    from pedestrian_ext.data import open_dataset

    return open_dataset(
        args.path,
        data_format=args.data_format,
        image_root=args.image_root,
        classes=args.classes,
        ignore_classes=args.ignore_classes,
        label_policy=args.label_policy,
        split_policy=args.split_policy,
    )
