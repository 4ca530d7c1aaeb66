"""``pedext data``: check, draw or convert a dataset."""

import argparse
import json
import sys
from pathlib import Path

from pedestrian_ext.cli.dataset_options import add_dataset_options, dataset_from
from pedestrian_ext.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a dataset's folder or annotation file")
    parser.add_argument(
        "--split", metavar="S", help="train, val, test, or all of unsplit data (default: each)"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON, with every problem")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="draw sample images into DIR/<split>/")
    parser.add_argument("--samples", type=int, default=8, metavar="N", help="images to draw for each split")
    parser.add_argument("--to-coco", type=Path, metavar="DIR", help="write DIR/<split>.json in COCO's format")
    add_dataset_options(parser)


def run(args: argparse.Namespace) -> None:
    from pedestrian_ext.data.conversion import write_coco
    from pedestrian_ext.data.report import as_text, examine

    if args.samples < 1:
        raise InputError("--samples must be at least 1.")
    dataset = dataset_from(args)
    for folder in filter(None, [args.draw, args.to_coco]):
        if folder.resolve().is_relative_to(dataset.root.resolve()):
            raise InputError(
                f"{folder} is inside the dataset, and would be read as part of it. Choose another."
            )
    names = [args.split] if args.split else dataset.split_names
    report = examine(dataset, names)
    if args.draw:
        from pedestrian_ext.data.samples import draw_samples

        drawn = sum(
            len(draw_samples(dataset.inspect(n).annotations, args.draw / n, args.samples)) for n in names
        )
        print(f"Drew {drawn} images in {args.draw}", file=sys.stderr)
    if args.to_coco:
        splits = {args.to_coco / f"{name}.json": dataset.split(name) for name in names}
        for path, split in splits.items():
            if path.resolve() == dataset.root.resolve():
                raise InputError(f"{path} is the file being read. Choose another folder for --to-coco.")
            split.require_sizes()
        for path, split in splits.items():
            write_coco(split, path)
            print(f"Wrote {path}, with file names relative to {split.image_root}", file=sys.stderr)
    print(json.dumps(report, indent=1) if args.json else as_text(report))
