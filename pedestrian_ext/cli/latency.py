"""``pedext latency``: times the models of several runs on this machine."""

import argparse

from pedestrian_ext.logs import hold_warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run's folder, or any folder above runs")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda where there is a GPU")


def run(args: argparse.Namespace) -> None:
    from pedestrian_ext.harness.leaderboard.entries import find_entries

    entries, unranked = find_entries(args.folders)
    hold_warnings()
    from pedestrian_ext.harness.latency import time_again

    time_again(entries, unranked, args.device)
