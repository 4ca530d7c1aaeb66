"""``pedext test``: scores a checkpoint and writes its predictions."""

import argparse

from pedestrian_ext.cli.config_options import add_config_options, add_run_options, overrides_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a file, a URL or hf://OWNER/NAME")
    add_run_options(parser, "a new one beside the checkpoint")
    parser.add_argument("--split", metavar="S", help="default: test if it has labels, else val")


def run(args: argparse.Namespace) -> None:
    overrides = overrides_from(args)
    from pedestrian_ext.engine.commands import test

    test(args.config, args.checkpoint, overrides, args.split)
