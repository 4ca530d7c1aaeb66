"""``pedext score``: scores any detector's COCO results file."""

import argparse
import json
import sys
from pathlib import Path

from pedestrian_ext.cli.dataset_options import add_dataset_options, dataset_from
from pedestrian_ext.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the dataset's folder or annotation file")
    parser.add_argument("detections", metavar="DETECTIONS", help="a COCO results file")
    parser.add_argument(
        "--protocol",
        action="append",
        metavar="P",
        help="paper, coco, voc, crowdhuman, widerperson or citypersons; repeat it or use commas for several "
        "(default: paper, coco and the dataset's own)",
    )
    parser.add_argument(
        "--split",
        metavar="S",
        help="default: all the images of data that ships in one piece, else test if it has labels, else val",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with scores as fractions of 1")
    parser.add_argument("--curves", action="store_true", help="print JSON with the curves for plotting")
    parser.add_argument("--save", metavar="D", help="also write a new folder that pedext leaderboard takes")
    parser.add_argument("--name", help="the detector's name in a leaderboard (default: that of the folder)")
    add_dataset_options(parser)


def run(args: argparse.Namespace) -> None:
    from pedestrian_ext.evaluation import default_protocols, format_scores, read_results, score
    from pedestrian_ext.evaluation.scoring import known_protocols
    from pedestrian_ext.harness.leaderboard import outside

    folder = None if args.save is None else Path(args.save).expanduser().absolute()
    if folder:
        outside.require_empty(folder)
    elif args.name is not None:
        raise InputError("--name is the name of a saved result. Add --save FOLDER.")
    asked = known_protocols(
        name.strip().lower() for given in args.protocol or () for name in given.split(",")
    )
    dataset = dataset_from(args)
    split = args.split or ("all" if dataset.unsplit else dataset.test_split_name)
    annotations = dataset.split(split)
    notes = list(dataset.notes)
    detections = read_results(args.detections, annotations, notes)
    protocols = asked or default_protocols(dataset.protocol)
    scores = score(annotations, detections, protocols, curves=args.curves)
    if folder:
        saved = score(annotations, detections, [*default_protocols(None), *protocols], curves=True)
        name = args.name or folder.name
        outside.save_scored(folder, name, dataset, vars(args), split, Path(args.detections), saved)
        notes.append(f"Saved in {folder}")
    if unseen := len(annotations) - len(set(detections.images.tolist())):
        notes.append(f"{unseen} of {len(annotations)} images have no detections; their people are missed.")
    notes += [f"{name}: {note}" for name, result in scores.items() for note in result.get("notes", ())]
    for note in notes:
        print(f"note: {note}", file=sys.stderr)

    if not (args.json or args.curves):
        print(
            f"{split}: {len(annotations)} images, {len(detections)} detections, "
            f"label policy {dataset.label_policy}\n{format_scores(scores)}"
        )
        return
    report = {
        "split": split,
        "label_policy": dataset.label_policy,
        "split_policy": dataset.split_policy,
        "images": len(annotations),
        "detections": len(detections),
    }
    body = {"protocol": asked[0], **scores[asked[0]]} if len(asked) == 1 else {"metrics": scores}
    print(json.dumps(report | body, indent=2, allow_nan=False))
