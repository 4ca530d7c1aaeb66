"""CrowdHuman's Jaccard index, which matches for the greatest total IoU instead of by score."""

from collections.abc import Iterator

import numpy as np
from hotcoco.primitives import lsap

from pedestrian_ext.evaluation.boxes import Flags, Indices, Regions
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.matching import Pairs, best_choices, flags

CUTS = 0.1 * np.arange(10)  # as the reference computes them: the fourth is 0.30000000000000004


def jaccard_index(
    found: Detections, truth: Regions, pairs: Pairs, ignored: Flags, covered: Flags, images: int
) -> tuple[float, float]:
    """The best mean index over the score cuts, and that cut.

    ``found`` is ranked, and ``pairs`` joins it to ``truth``. Detections paired with an ``ignored`` box, and
    people ``covered`` by one, count only if they are matched.
    """
    on_region = ignored[pairs.truth]
    excused, pairs = flags(pairs.found[on_region], len(found)), pairs[~on_region]
    # From here on it is the people who choose, among the detections.
    pairs = Pairs(pairs.truth, pairs.found, pairs.overlap)
    pairs = pairs[np.argsort(pairs.found * len(found) + pairs.truth)]
    people_in = np.bincount(truth.images[~ignored & ~covered], minlength=images)
    indices = []
    for kept in np.searchsorted(-found.scores, -CUTS):
        pairs = pairs[pairs.truth < kept]
        people, detections = np.hstack(list(_best_matching(pairs, truth.images)))
        owners = truth.images[people]
        matched = np.bincount(owners, minlength=images)
        readmitted = np.bincount(owners, covered[people].astype(int) + excused[detections], images)
        union = people_in + np.bincount(found.images[:kept], ~excused[:kept], images) + readmitted - matched
        indices.append((matched / (union + 1e-6)).sum() / max(np.count_nonzero(union), 1))
    return float(max(indices)), round(float(CUTS[np.argmax(indices)]), 1)


def _best_matching(pairs: Pairs, owners: Indices) -> Iterator[Indices]:
    """Parts of the matching of greatest total overlap, each as a row of people over one of detections."""
    choices = best_choices(pairs)
    # Nothing beats everyone's own first choice, so only an image where two choices clash needs a solver.
    clashes = np.bincount(choices.truth)[choices.truth] > 1
    contested = np.unique(owners[choices.found[clashes]])
    settled = choices[~np.isin(owners[choices.found], contested)]
    yield np.stack([settled.found, settled.truth])
    starts, stops = np.searchsorted(owners[pairs.found], [contested, contested + 1])
    for start, stop in zip(starts, stops, strict=True):
        people, rows = np.unique(pairs.found[start:stop], return_inverse=True)
        detections, columns = np.unique(pairs.truth[start:stop], return_inverse=True)
        table = np.zeros((len(people), len(detections)))
        table[rows, columns] = pairs.overlap[start:stop]
        rows, columns = lsap(table, maximize=True)
        yield np.stack([people[rows], detections[columns]])[:, table[rows, columns] > 0]
