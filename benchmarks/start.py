"""Times each interface from its start to the end of the first training step, with the cache warm.

    python benchmarks/start.py DATA [--config yolo11n.py] [--size 320]

mim needs the package installed normally, not as an editable one.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HOOK = """
import os
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class Leave(Hook):
    def after_train_iter(self, *_, **__):
        print("first step done", flush=True)
        os._exit(0)
"""


def seconds_to_first_step(command, folder):
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        if not any("first step done" in line for line in process.stdout):
            sys.exit(f"{command} ended before its first step.")
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--config", default="yolo11n.py")
    parser.add_argument("--size", type=int, default=320)
    args, scripts = parser.parse_args(), Path(sys.executable).parent
    interfaces = {
        "pedext, to fill the cache": [scripts / "pedext", "train", "timed.py"],
        "mim": [scripts / "mim", "train", "pedestrian_ext", "timed.py"],
        "pedext": [scripts / "pedext", "train", "timed.py"],
        "Python": [
            sys.executable,
            "-c",
            "from pedestrian_ext.engine.commands import train; train('timed.py')",
        ],
    }
    settings = {
        "_base_": f"pedestrian_ext::{args.config}",
        "data_root": str(Path(args.data).resolve()),
        "img_size": args.size,
        "custom_imports": {"imports": ["leave"]},
        "custom_hooks": [{"type": "Leave"}],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "leave.py").write_text(HOOK)
        Path(folder, "timed.py").write_text(
            "".join(f"{key} = {value!r}\n" for key, value in settings.items())
        )
        for name, command in interfaces.items():
            print(f"{name}: {seconds_to_first_step(command, folder):.1f} s", flush=True)


if __name__ == "__main__":
    main()
