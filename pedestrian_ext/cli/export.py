"""``pedext export``: writes a checkpoint as an ONNX or OpenVINO model."""

import argparse
import re

from pedestrian_ext.cli.model_options import add_import_option
from pedestrian_ext.logs import hold_warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a checkpoint, or a run's folder")
    add("--format", choices=("onnx", "openvino"), help="default: by the suffix of --out, else onnx")
    add("--out", metavar="PATH", help="an .onnx or .xml file, or a folder (default: beside the checkpoint)")
    add("--overwrite", action="store_true", help="replace a file of that name")
    add("--size", type=_size, metavar="WxH", help="fix the input, such as 640x384 (default: any size)")
    add("--int8", metavar="DATA", help="quantise, calibrating on this dataset or folder of images")
    add_import_option(parser)


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d+)(?:[xX](\d+))?", text)):
        raise argparse.ArgumentTypeError(f"'{text}' should be a width and a height, such as 640x384")
    return int(sides[1]), int(sides[2] or sides[1])


def run(args: argparse.Namespace) -> None:
    hold_warnings()
    from pedestrian_ext.inference.export import export

    export(args.checkpoint, args.out, args.format, args.size, args.int8, args.imports, args.overwrite)
