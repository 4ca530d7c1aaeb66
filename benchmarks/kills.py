"""Kills and resumes one run again and again, and compares the result with a run that was left alone.

    python benchmarks/kills.py [--trials 50]

Half of the kills come at a random moment after the start, and half while a checkpoint is being written.
The run is on the CPU, where training is repeatable. Needs Linux or macOS.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import torch
from mmengine.hooks import Hook

from pedestrian_ext.data.generated import write_dataset
from pedestrian_ext.engine import PedestrianRunner
from pedestrian_ext.engine.configs import load_config

# The server imports the stack once, so that a trial does not spend its time on that.
CONTEXT = multiprocessing.get_context("forkserver")


def train(settings: dict, under_way: object) -> None:
    runner, hook = PedestrianRunner(load_config("yolov8n.py", settings)), Hook()
    hook.before_train_epoch = lambda runner: setattr(under_way, "value", runner.epoch)
    runner.register_hook(hook)
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        runner.train()


def start(settings: dict) -> tuple:
    under_way = CONTEXT.RawValue("i", 0)
    process = CONTEXT.Process(target=train, args=(settings, under_way))
    process.start()
    return process, under_way


def checkpoint(path: Path) -> dict:
    return torch.load(path, weights_only=True)


def trial(settings: dict, delay: float, during_save: bool) -> tuple[bool, bool]:
    """Whether the kill caught a checkpoint half-written, and whether all finished epochs survived it."""
    folder = Path(settings["work_dir"])
    stale = set(folder.glob(".unfinished*"))
    process, under_way = start(settings)
    time.sleep(delay)
    while during_save and process.is_alive() and not set(folder.glob(".unfinished*.pth")) - stale:
        time.sleep(0.001)
    if not process.is_alive():
        sys.exit(f"The run ended by itself, with status {process.exitcode}. If that is 0, raise --epochs.")
    process.kill()
    process.join()
    saved = {path.name: checkpoint(path)["meta"]["epoch"] for path in folder.glob("[lb]*.pth")}
    if (folder / "run.json").exists():
        json.loads((folder / "run.json").read_text())
    return bool(set(folder.glob(".unfinished*.pth")) - stale), saved.get("last.pth", 0) >= under_way.value


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--epochs", type=int, default=100)
    args, rng = parser.parse_args(), random.Random(0)
    CONTEXT.set_forkserver_preload(["pedestrian_ext.engine", "torch._dynamo"])
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PEDEXT_CACHE"] = f"{scratch}/cache"
        data = write_dataset(Path(scratch, "data"), train=10, val=5, size=(96, 64))
        common = {
            "data_root": str(data),
            "img_size": 128,
            "batch_size": 4,
            "epochs": args.epochs,
            "device": "cpu",
        }
        killed, whole = (
            {**common, "work_dir": f"{scratch}/{name}", "resume": True} for name in ("killed", "whole")
        )
        start(whole)[0].join()
        history = json.loads(Path(scratch, "whole/run.json").read_text())["history"]
        window = 1 + 3 * (history[-1]["train_seconds"] + history[-1]["val_seconds"])
        outcomes = [trial(killed, rng.uniform(0, window), bool(number % 2)) for number in range(args.trials)]
        reached = checkpoint(Path(scratch, "killed/last.pth"))["meta"]["epoch"]
        start(killed)[0].join()
        for name in "last.pth", "best.pth":
            pair = [checkpoint(Path(scratch, run, name))["state_dict"] for run in ("killed", "whole")]
            torch.testing.assert_close(*pair, atol=0, rtol=0)
    mid_save, survived = map(sum, zip(*outcomes, strict=True))
    print(f"{args.trials} kills over {reached} epochs, {mid_save} of them with a checkpoint half-written.")
    print(f"{survived} lost no more than the epoch under way. The final weights equal the unbroken run's.")
    sys.exit(survived < args.trials)


if __name__ == "__main__":
    main()
