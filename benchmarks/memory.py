"""Follows the memory of the training process and its workers from epoch to epoch.

    python benchmarks/memory.py [--images 15000] [--epochs 50] [--workers 2] [--start-method spawn]

The generated set has CrowdHuman's 23 people per image; its images are links to a hundred files. The network
is narrow and the input small, so that epochs are short and anything that grows with the data stands out.
The total counts shared pages once, and leaves out mapped files such as the image cache. Needs Linux.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
from pathlib import Path

from pedestrian_ext.data.generated import write_dataset

DISTINCT = 100


def write_large(folder: Path, images: int) -> Path:
    write_dataset(folder, train=DISTINCT, val=20, size=(192, 128), people=23)
    content = json.loads((folder / "train.json").read_text())
    first_images, first_boxes = list(content["images"]), list(content["annotations"])
    for copy in range(1, images // DISTINCT):
        for image in first_images:
            name = f"{copy}_{image['file_name']}"
            os.link(folder / "images" / image["file_name"], folder / "images" / name)
            content["images"].append(image | {"id": image["id"] + copy * DISTINCT, "file_name": name})
        for box in first_boxes:
            ids = {"id": len(content["annotations"]) + 1, "image_id": box["image_id"] + copy * DISTINCT}
            content["annotations"].append(box | ids)
    (folder / "train.json").write_text(json.dumps(content))
    return folder


def total_megabytes(pids: list[int]) -> int:
    lines = [
        line.split() for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    ]
    return sum(int(fields[1]) for fields in lines if fields[0] in ("Pss_Anon:", "Pss_Shmem:")) // 1000


def private_megabytes(pid: int) -> int:
    lines = map(str.split, Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return next(int(fields[1]) for fields in lines if fields[0] == "Private_Dirty:") // 1000


def main() -> None:
    from mmengine.hooks import Hook

    from pedestrian_ext.engine import PedestrianRunner
    from pedestrian_ext.engine.configs import load_config

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=int, default=15_000)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--start-method", choices=multiprocessing.get_all_start_methods())
    args, rows = parser.parse_args(), []

    def measure(runner: PedestrianRunner) -> None:
        workers = [worker.pid for worker in multiprocessing.active_children()]
        total, largest = (
            total_megabytes([os.getpid(), *workers]),
            max(map(private_megabytes, workers), default=0),
        )
        rows.append(f"| {runner.epoch + 1} | {total} | {largest} |")

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PEDEXT_CACHE"] = f"{scratch}/cache"
        with multiprocessing.Pool(1) as pool:  # Its memory is not the run's.
            data = pool.apply(write_large, (Path(scratch, "data"), args.images))
        settings = {"data_root": str(data), "work_dir": f"{scratch}/run", "img_size": 64, "batch_size": 128}
        settings |= {"epochs": args.epochs, "num_workers": args.workers, "device": "cpu"}
        settings |= {"model.backbone.widen_factor": 0.0625, "model.bbox_head.head_module.reg_max": 4}
        settings |= {"env_cfg.mp_cfg.mp_start_method": args.start_method}
        runner, hook = PedestrianRunner(load_config("yolov8n.py", settings)), Hook()
        hook.after_train_epoch = measure
        runner.register_hook(hook)
        runner.train()
    print("\n".join(["| Epoch | All processes, MB | A worker's own, MB |", "|---|---|---|", *rows]))


if __name__ == "__main__":
    main()
