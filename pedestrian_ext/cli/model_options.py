"""The arguments of the commands that open a trained model by itself."""

import argparse


def add_import_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="FILE",
        help="a module of your own that the model is made of; a checkpoint never imports one by itself",
    )
