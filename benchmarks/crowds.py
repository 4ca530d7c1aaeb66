"""Times a whole training step, and takes its peak memory, with few people and with very many.

    python benchmarks/crowds.py [--model yolov8n-p2] [--people 20 800] [--size 640] [--batch 16]

Both crowds draw their heights from one log-uniform range, so the larger has 40 times the cells inside boxes.
Each runs in a process of its own, and the processes take their steps in turn. Needs Linux or macOS.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache


@cache
def prepare(model_name: str, people: int, size: int, batch: int, heights: tuple[int, int]) -> tuple:
    import numpy as np
    import torch
    from mmengine.logging import MessageHub
    from mmengine.optim import build_optim_wrapper
    from mmengine.registry import init_default_scope
    from mmyolo.registry import MODELS

    from pedestrian_ext.engine import machine
    from pedestrian_ext.engine.configs import load_config
    from pedestrian_ext.models.layout import use_channels_last

    cfg, device = load_config(f"{model_name}.py"), machine.choose_device(None)
    machine.keep_freed_memory()
    init_default_scope(cfg.default_scope)
    torch.manual_seed(0)
    model = MODELS.build(cfg.model).to(device)
    model.init_weights()
    use_channels_last(model)
    MessageHub.get_current_instance().update_info("epoch", 0)
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    wrapper.configure(batch, machine.choose_precision(None, device))

    rng = np.random.default_rng(0)
    extents = np.exp(rng.uniform(*np.log(heights), (batch * people, 1))) * [0.4, 1]
    corners = rng.uniform(0, size - extents)
    rows = np.column_stack(
        [np.arange(batch).repeat(people), np.zeros(len(corners)), corners, corners + extents]
    )
    images = torch.randint(256, (batch, size, size, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    labels = {"bboxes_labels": torch.tensor(rows).float(), "ignored_labels": torch.empty(0, 6)}
    return model, wrapper, {"inputs": images, "data_samples": labels}


def step(*case: object) -> tuple[float, int]:
    import torch

    from pedestrian_ext.logs import hold_warnings

    hold_warnings()
    import pedestrian_ext.engine  # noqa: F401

    model, wrapper, batch = prepare(*case)
    started = time.perf_counter()
    model.train_step(batch, wrapper)["loss"].item()
    seconds = time.perf_counter() - started
    if wrapper.device == "cuda":
        return seconds, torch.cuda.max_memory_allocated()
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="yolov8n-p2")
    parser.add_argument("--people", nargs="+", type=int, default=[20, 800])
    parser.add_argument("--size", type=int, default=640)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--heights", nargs=2, type=int, default=[16, 160])
    parser.add_argument("--steps", type=int, default=5, help="timed steps")
    parser.add_argument("--warm-up", type=int, default=2, help="steps before those")
    args = parser.parse_args()
    results = {people: [] for people in args.people}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {people: stack.enter_context(ProcessPoolExecutor(1, spawn)) for people in results}
        for _ in range(args.warm_up + args.steps):
            for people, pool in pools.items():
                results[people].append(
                    pool.submit(step, args.model, people, args.size, args.batch, tuple(args.heights)).result()
                )
    rows = {
        people: (statistics.median(s for s, _ in runs[args.warm_up :]), runs[-1][1])
        for people, runs in results.items()
    }
    base_seconds, base_peak = rows[args.people[0]]
    print("| People per image | Step, s | Peak memory, GB |\n|---|---|---|")
    for people, (seconds, peak) in rows.items():
        time_cell = f"{seconds:.2f} ({seconds / base_seconds:.2f}x)"
        print(f"| {people} | {time_cell} | {peak / 1e9:.2f} ({peak / base_peak:.2f}x) |")


if __name__ == "__main__":
    main()
