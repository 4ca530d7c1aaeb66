"""``pedext demo``: trains a small model, scores it and draws what it finds."""

import argparse

from pedestrian_ext.cli.dataset_options import add_dataset_options, dataset_from
from pedestrian_ext.logs import hold_warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="DATA", help="your dataset (default: generated scenes)")
    parser.add_argument("--work-dir", metavar="D", help="the folder to write to (default: under work_dirs)")
    add_dataset_options(parser)


def run(args: argparse.Namespace) -> None:
    dataset = None if args.path is None else dataset_from(args)
    hold_warnings()
    from pedestrian_ext.demo import demo

    demo(dataset, args.work_dir)
