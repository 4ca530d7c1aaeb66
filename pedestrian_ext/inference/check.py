"""Proof that a graph is the model that it was traced from."""

from typing import Any

import numpy as np
import torch

from pedestrian_ext.data.generated import draw_scene
from pedestrian_ext.inference.inputs import prepare
from pedestrian_ext.inference.runtimes import Exported, gist

BOX_TOLERANCE = 0.1  # pixels of the input
# A share of a score's distance from 0 or 1. A fixed margin would pass any model whose scores are all small.
SCORE_TOLERANCE = 0.01
SIGMOID_ERROR = 1e-6  # of the runtimes' approximations


class Differs(Exception):
    """Its text says how."""


def check(model: Any, exported: Exported) -> tuple[float, float]:
    """Compares every box and score with the unaltered torch model's, on three wide street scenes and a tall
    one. Returns the largest differences of each kind."""
    card, rng = exported.card, np.random.default_rng(0)
    long_side, short_side = card.img_size, card.img_size * 9 // 16
    errors = np.zeros(2)
    for size, count in ((long_side, short_side), 3), ((short_side, long_side), 1):
        images = [prepare(draw_scene(rng, size, 12)[0], long_side, card.size).pixels for _ in range(count)]
        # Through the model's own preprocessor, so that colour order and scaling are checked too.
        batch = model.data_preprocessor({"inputs": torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)})
        with torch.no_grad():
            boxes, *shares = (x.numpy() for x in model.candidates(batch["inputs"]))
        scores = np.concatenate(shares, 2)  # Crowding is held to the same margin.
        try:
            our_boxes, *our_shares = map(np.stack, zip(*exported.candidates(images), strict=True))
            our_scores = np.concatenate(our_shares, 2)
            box_errors, score_errors = np.abs(our_boxes - boxes), np.abs(our_scores - scores)
        except Exception as error:  # Each runtime has its own types.
            raise Differs(f"it does not run ({gist(error)})") from None
        errors = np.maximum(errors, [box_errors.max(), score_errors.max()])
        allowed = SCORE_TOLERANCE * np.minimum(scores, 1 - scores) + SIGMOID_ERROR
        if not (errors[0] <= BOX_TOLERANCE and (score_errors <= allowed).all()):
            raise Differs("boxes differ by {:.2g} px and scores by {:.2g}".format(*errors))
    return errors[0], errors[1]
