"""``pedext leaderboard``: turns runs into a page, tables and plots."""

import argparse
import json
import os

from pedestrian_ext.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run's folder, or any folder above runs")
    parser.add_argument("--out", required=True, metavar="D", help="the folder to write to")
    parser.add_argument(
        "--baseline", metavar="NAME", help="the row to compare all others with (default: as each sweep says)"
    )
    parser.add_argument(
        "--protocol",
        metavar="P",
        type=str.lower,
        help="the protocol to rank by (default: paper for the papers' own configs, else coco)",
    )
    parser.add_argument("--published", action="store_true", help="also show the papers' published tables")
    parser.add_argument(
        "--data-root",
        action="append",
        default=[],
        metavar="PATH",
        help="where a dataset is now, if it has moved; repeat it for several",
    )
    parser.add_argument(
        "--verify", action="store_true", help="score all saved predictions again, and fail on any difference"
    )
    parser.add_argument("--json", action="store_true", help="print leaderboard.json")


def run(args: argparse.Namespace) -> None:
    # The work is spread over processes, and BLAS's own threads would spin against them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from pedestrian_ext.harness.leaderboard.build import build_leaderboard
    from pedestrian_ext.harness.leaderboard.terminal import to_terminal

    board = build_leaderboard(
        args.folders,
        args.out,
        baseline=args.baseline,
        protocol=args.protocol,
        data_roots=args.data_root,
        published=args.published,
        verified=args.verify,
    )
    print(json.dumps(board.report, indent=1) if args.json else to_terminal(board))
    if failed := [item for item in board.report["unranked"] if item["status"] == "unconfirmed"]:
        others = f" {board.page} lists {len(failed) - 1} more." if len(failed) > 1 else ""
        raise InputError(
            f"{failed[0]['folder']} is unconfirmed, and was left out. {failed[0]['reason']}{others}"
        )
