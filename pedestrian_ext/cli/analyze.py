"""``pedext analyze``: shows where a run's model fails, as one page."""

import argparse
import json
from pathlib import Path

from pedestrian_ext.cli.model_options import add_import_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="RUN", help="the folder of a finished run, or of a test")
    parser.add_argument("second", metavar="RUN2", nargs="?", help="another, scored on the same labels")
    parser.add_argument(
        "--out", metavar="D", required=True, help="the folder for index.html and analysis.json"
    )
    parser.add_argument(
        "--layer",
        action="append",
        default=[],
        metavar="NAME",
        help="the layer of the heat maps (default: the last stage before the head); twice for one per run",
    )
    parser.add_argument(
        "--sample", type=int, default=200, metavar="N", help="images for fog and low light (default: 200)"
    )
    parser.add_argument("--seed", type=int, default=0, help="of that sample and of the noise (default: 0)")
    parser.add_argument("--data-root", metavar="PATH", help="the dataset, if it has moved since training")
    parser.add_argument("--image-root", metavar="DIR", help="the images' folder, if that has moved")
    parser.add_argument(
        "--device", metavar="NAME", help="cpu, cuda or cuda:N (default: cuda where there is one)"
    )
    add_import_option(parser)
    parser.add_argument(
        "--no-model", action="store_true", help="use the saved detections alone: no NMS, weather or heat maps"
    )
    parser.add_argument("--json", action="store_true", help="also print analysis.json")


def run(args: argparse.Namespace) -> None:
    from pedestrian_ext.analysis.command import PAGE, analyze
    from pedestrian_ext.inference.network import caveats_as_notes

    with caveats_as_notes():
        values = analyze(
            [folder for folder in (args.first, args.second) if folder is not None],
            args.out,
            layers=args.layer,
            sample=args.sample,
            seed=args.seed,
            data_root=args.data_root,
            image_root=args.image_root,
            device=args.device,
            imports=args.imports,
            run_model=not args.no_model,
        )
    if args.json:
        print(json.dumps(values, indent=1))
        return
    for each in values["runs"]:
        print(f"{each['name']}: AP50 {100 * each['ap50']:.2f} on {values['split']}")
        print(f"  {'':20}{'count':>10}{'AP50 cost':>11}")
        for kind, error in each["errors"].items():
            print(f"  {kind:20}{error['count']:>10,}{100 * error['ap50_cost']:>11.2f}")
    print(f"Written to {Path(args.out, PAGE)}")
