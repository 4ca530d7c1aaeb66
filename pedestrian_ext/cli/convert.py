"""``pedext convert``: writes other weights as a checkpoint that ``predict`` and ``export`` take."""

import argparse

from pedestrian_ext.cli.config_options import add_config_options, overrides_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    parser.add_argument(
        "weights", metavar="WEIGHTS", help="a file of Ultralytics, mmdet or MMYOLO, a URL, or hf://OWNER/NAME"
    )
    parser.add_argument("--out", metavar="FILE", required=True, help="the new checkpoint")
    parser.epilog = "All classes are kept, unless you choose some: --cfg-options classes=person"


def run(args: argparse.Namespace) -> None:
    overrides = overrides_from(args)
    from pedestrian_ext.engine.commands import convert

    convert(args.config, args.weights, args.out, overrides)
