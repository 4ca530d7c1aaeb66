"""``pedext sweep``: runs an ablation or a comparison."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from pedestrian_ext.cli.config_options import add_overrides, overrides_from
from pedestrian_ext.cli.stopping import interrupt_when_stopped
from pedestrian_ext.errors import InputError
from pedestrian_ext.shipped import find_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", help="a file, or a shipped one such as fa-yolo_ablation.py")
    parser.add_argument("--work-dir", metavar="D", help="the folder to write to (default: work_dirs/SWEEP)")
    add_overrides(parser, "data_root=FOLDER epochs=30 seeds=0,1,2")
    parser.add_argument(
        "--dataset",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME[=FOLDER]",
        help="keep only these of the sweep's datasets, and say where they lie",
    )
    parser.add_argument("--dry-run", action="store_true", help="check and list the runs, and train nothing")
    parser.add_argument("--json", action="store_true", help="with --dry-run, print JSON")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--jobs", type=int, metavar="N", help="runs at a time (default: one for each GPU, or 1)"
    )
    where.add_argument(
        "--slurm",
        nargs="*",
        metavar="KEY=VALUE",
        help="train on the cluster, with options such as partition=P time=MINUTES cpus_per_task=8 mem=32G",
    )
    parser.add_argument("--no-wait", action="store_true", help="with --slurm, submit and return")


def run(args: argparse.Namespace) -> None:
    if args.json and not args.dry_run:
        raise InputError("--json goes with --dry-run. For results as JSON, use pedext leaderboard.")
    if args.no_wait and args.slurm is None:
        raise InputError("--no-wait goes with --slurm.")
    if args.jobs is not None and args.jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {args.jobs}.")
    path = find_sweep(args.sweep)
    interrupt_when_stopped(through_mim=".mim" in Path(sys.argv[0]).parts)
    try:
        _sweep(path, args)
    except KeyboardInterrupt:
        print("Stopped. The same command continues after each run's last whole epoch.", file=sys.stderr)
        raise


def _sweep(path: Path, args: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):  # A user's file may print.
        overrides = overrides_from(args)
        from pedestrian_ext.engine.configs import parse_overrides
        from pedestrian_ext.harness.sweep import command, plan, rows, slurm, summary

        work_dir = Path(overrides.pop("work_dir", None) or f"work_dirs/{path.stem}").expanduser().absolute()
        sweep = rows.read_sweep(path, overrides, args.dataset)
        for note in sweep.notes:
            print(f"Note: {note}")
        options = None if args.slurm is None else parse_overrides(args.slurm)
        slurm.sbatch_parameters(options or {}, on_cpu=False)  # for its messages
        if not args.dry_run:
            command.run_sweep(sweep, work_dir, args.jobs, options, wait=not args.no_wait)
            return
        runs = summary.listing(plan.plan(sweep, work_dir, need_data=False))
    print(json.dumps(runs) if args.json else summary.format_listing(runs))
