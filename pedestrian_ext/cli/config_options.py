"""The arguments that every command on a config shares."""

import argparse
import os
from typing import Any

from pedestrian_ext.logs import hold_warnings


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a config file, or a shipped one such as fa-yolo.py")
    add_overrides(parser, "data_root=FOLDER img_size=320 epochs=30")


def add_overrides(parser: argparse.ArgumentParser, examples: str) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help=f"settings to override, such as {examples}",
    )


def add_run_options(parser: argparse.ArgumentParser, default_folder: str) -> None:
    parser.add_argument("--work-dir", metavar="D", help=f"the folder to write to (default: {default_folder})")
    parser.add_argument("--launcher", choices=("none", "pytorch", "slurm"), help="set by mim")
    parser.add_argument("--local-rank", "--local_rank", help=argparse.SUPPRESS)  # Also in the environment.


def overrides_from(args: argparse.Namespace) -> dict[str, Any]:
    """This is the first thing that a command does, and it imports the whole stack."""
    hold_warnings()
    from pedestrian_ext.engine.configs import parse_overrides

    flags = {name: value for name in ("work_dir", "launcher", "resume") if (value := vars(args).get(name))}
    if "launcher" in args and args.launcher is None and "TORCHELASTIC_RUN_ID" in os.environ:
        flags["launcher"] = "pytorch"  # Else each of torchrun's processes would start a run of its own.
    return parse_overrides(args.cfg_options) | flags
