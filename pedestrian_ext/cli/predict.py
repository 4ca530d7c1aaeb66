"""``pedext predict``: detects people in images or video."""

import argparse
import os

from pedestrian_ext.cli.model_options import add_import_option

DETECTOR_OPTIONS = ("threshold", "img_size", "device", "nms_iou", "tile", "bf16", "eager", "imports")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a checkpoint, an exported model, or the folder of either")
    add("source", metavar="SOURCE", help="an image, a video, or a folder of them")
    add("--out", metavar="D", help="the folder to write to (default: a new one under work_dirs)")
    add("--overwrite", action="store_true", help="replace an earlier prediction in that folder")
    add("--no-drawings", action="store_true", help="write only predictions.json and counts.csv")
    add("--threshold", type=float, metavar="T", help="the lowest score to keep (default: the best F1 on val)")
    add(
        "--nms-iou",
        type=float,
        metavar="T",
        help="the overlap above which a box is removed (default: as trained)",
    )
    add("--img-size", type=int, metavar="PX", help="scale the longer side to this (default: as trained)")
    add(
        "--tile",
        type=int,
        nargs="?",
        const=True,
        default=False,
        metavar="PX",
        help="also search overlapping tiles of this size, for small people (without PX: the image size)",
    )
    add("--device", help="cpu, cuda or cuda:N; for OpenVINO one of its own, such as gpu")
    add("--bf16", action="store_true", help="let an OpenVINO model compute in bfloat16: faster, less exact")
    add("--eager", action="store_true", help="run a checkpoint in PyTorch, without compiling it first")
    add_import_option(parser)


def run(args: argparse.Namespace) -> None:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # We report a bad file ourselves, once.
    from pedestrian_ext.inference.network import caveats_as_notes
    from pedestrian_ext.inference.predict import predict

    options = {name: getattr(args, name) for name in DETECTOR_OPTIONS}
    with caveats_as_notes():
        predict(args.model, args.source, args.out, not args.no_drawings, args.overwrite, **options)
