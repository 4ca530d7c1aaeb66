"""``pedext train``: trains a model, validates it, and writes the run."""

import argparse
import os
import signal
import sys
import threading
import time

from pedestrian_ext.cli.config_options import add_config_options, add_run_options, overrides_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    add_run_options(parser, "a new one under work_dirs")
    parser.add_argument(
        "--resume", action="store_true", help="continue the run in that folder, if it has one"
    )


def run(args: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if args.launcher == "none" and "MASTER_PORT" in os.environ:  # how mim starts us
        threading.Thread(target=_stop_with_parent, args=[os.getppid()], daemon=True).start()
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


def _stop_with_parent(parent: int) -> None:
    """mim does not pass SIGTERM on, so stopping it would leave the run going unseen."""
    while os.getppid() == parent:
        time.sleep(0.5)
    signal.raise_signal(signal.SIGTERM)
