"""``pedext train``: trains a model, validates it, and writes the run."""

import argparse
import signal
import sys

from pedestrian_ext.cli.config_options import add_config_options, add_run_options, overrides_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    add_run_options(parser, "a new one under work_dirs")
    parser.add_argument(
        "--resume", action="store_true", help="continue the run in that folder, if it has one"
    )


def run(args: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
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
