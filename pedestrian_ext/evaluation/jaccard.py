"""CrowdHuman's Jaccard index, which matches for the greatest total IoU instead of by score."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pedestrian_ext.evaluation.boxes import Flags, Indices, Regions
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.matching import Pairs, best_choices, flags

CUTS = 0.1 * np.arange(10)  # as the reference computes them: the fourth is 0.30000000000000004
PAIRS_AT_ONCE = 800  # whole images go to the solver in batches, since its time is quadratic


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
        indices.append((matched / (union + 1e-6)).sum() / max(int(np.count_nonzero(union)), 1))
    return float(max(indices)), round(float(CUTS[np.argmax(indices)]), 1)


def _best_matching(pairs: Pairs, owners: Indices) -> Iterator[Indices]:
    """Parts of the matching of greatest total overlap, each as a row of people over one of detections."""
    choices = best_choices(pairs)
    # Nothing beats a person's own first choice. So the solver gets only those whose choices clash, and
    # whoever they might displace in turn.
    demand = np.bincount(choices.truth, minlength=pairs.truth.max(initial=0) + 1)
    contested = spreading = demand[choices.truth] > 1
    while spreading.any():
        theirs = flags(choices.found[spreading], len(owners))[pairs.found]
        spreading = flags(pairs.truth[theirs], len(demand))[choices.truth] & ~contested
        contested = contested | spreading
    yield np.stack([choices.found, choices.truth])[:, ~contested]

    pairs = pairs[flags(choices.found[contested], len(owners))[pairs.found]]
    images = owners[pairs.found]
    starts = np.unique(np.searchsorted(images, images[::PAIRS_AT_ONCE]))
    for start, stop in pairwise([*starts, len(images)]):
        yield _solve(pairs[np.arange(start, stop)])


def _solve(pairs: Pairs) -> Indices:
    # Imported here because it takes longer than all the rest of `pedext score` to load.
    from scipy.sparse import csgraph, csr_matrix

    people, rows = np.unique(pairs.found, return_inverse=True)
    detections, columns = np.unique(pairs.truth, return_inverse=True)
    # The solver must place everyone, so each person also has a spare column, worth no overlap.
    spare = np.arange(len(people))
    costs = 2 - np.append(pairs.overlap, np.zeros(len(people)))
    graph = csr_matrix((costs, (np.append(rows, spare), np.append(columns, len(detections) + spare))))
    rows, columns = csgraph.min_weight_full_bipartite_matching(graph)
    real = columns < len(detections)
    return np.stack([people[rows[real]], detections[columns[real]]])
