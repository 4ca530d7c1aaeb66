"""Generated runs, and their leaderboard as the command writes it."""

import json

from evaluation.scenes import coco_content, crowd, save_json

from benchmarks.leaderboard import jittered, write_run
from pedestrian_ext.cli import main
from pedestrian_ext.data import open_dataset

TRUTH, FOUND = crowd(5, images=36)


def write_data(folder, truth=TRUTH, **options):
    folder.mkdir(parents=True, exist_ok=True)
    save_json(folder / "val.json", coco_content(truth))
    return open_dataset(folder, **options)


def add_run(folder, dataset, name, seed=0, blur=1, variant=None, found=FOUND, **settings):
    """A greater ``blur`` gives a worse detector."""
    record = write_run(folder, dataset, jittered(found, blur, seed), name, seed, **settings)
    if variant is not None:
        save_json(folder / "variant.json", {"sweep": "s", "variant": name, "dataset": "Streets"} | variant)
    return record


def amend(folder, **changes):
    save_json(folder / "run.json", json.loads((folder / "run.json").read_text()) | changes)


def board(root, *options, status=0):
    assert main(["leaderboard", str(root / "runs"), "--out", str(root / "out"), *map(str, options)]) == status
    return json.loads((root / "out/leaderboard.json").read_text())


def rows(report, table=0):
    return {row["name"]: row for row in report["tables"][table]["rows"]}
