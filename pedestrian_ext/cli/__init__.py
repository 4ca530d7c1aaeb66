"""The ``pedext`` command.

Each command is the module of its name, with ``add_arguments(parser)`` and ``run(args)``. It imports the
code that does the work inside ``run``, so that ``--help`` never waits for torch.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from pedestrian_ext import __version__
from pedestrian_ext.cores import adopt_start_method
from pedestrian_ext.errors import InputError

COMMANDS = {
    "demo": "train a small model on generated scenes or on your data, and draw what it finds",
    "train": "train a model, validate it, and write the run",
    "test": "score a checkpoint and write its predictions",
    "info": "count a model's parameters and GFLOPs",
    "data": "check, draw or convert a dataset",
    "score": "score any detector's COCO results file",
    "sweep": "run an ablation or a comparison: several configs, datasets and seeds",
    "leaderboard": "turn runs into a page, tables and plots",
    "latency": "time the models of several runs on this machine",
    "predict": "detect people in images or video",
    "export": "write a checkpoint as an ONNX or OpenVINO model",
    "analyze": "show where a run's model fails, as one page",
    "convert": "write another project's weights as a checkpoint of ours",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser("pedext", description="Train and compare pedestrian detectors.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    adopt_start_method()
    try:
        args.run(args)
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        print(f"pedext: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
