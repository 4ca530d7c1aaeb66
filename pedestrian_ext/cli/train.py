"""``pedext train``: trains a model, validates it, and writes the run."""

import argparse
import os
import sys

from pedestrian_ext.cli.config_options import add_config_options, add_run_options, overrides_from
from pedestrian_ext.cli.stopping import interrupt_when_stopped


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    add_run_options(parser, "a new one under work_dirs")
    parser.add_argument(
        "--resume", action="store_true", help="continue the run in that folder, if it has one"
    )


def run(args: argparse.Namespace) -> None:
    interrupt_when_stopped(through_mim=args.launcher == "none" and "MASTER_PORT" in os.environ)
    try:
        overrides = overrides_from(args)
        from pedestrian_ext.engine.commands import train

        train(args.config, overrides)
    except KeyboardInterrupt:
        print(
            "Stopped. To continue after the last whole epoch, add --resume to the same command.",
            file=sys.stderr,
        )
        raise
