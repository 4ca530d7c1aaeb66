"""``pedext info``: counts a model's parameters and GFLOPs."""

import argparse
import contextlib
import json
import sys

from pedestrian_ext.cli.config_options import add_config_options, overrides_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # A config or a user's block may print.
        overrides = overrides_from(args)
        from pedestrian_ext.engine.commands import info

        size = info(args.config, overrides)
    text = f"{size['parameters']:,} parameters, {size['gflops']:.2f} GFLOPs at {size['img_size']} px"
    print(json.dumps(size) if args.json else text)
