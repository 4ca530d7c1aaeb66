import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmyolo.models.task_modules import BatchTaskAlignedAssigner
from mmyolo.models.utils import gt_instances_preprocess
from networks import random_rows
from torch.testing import assert_close

from pedestrian_ext.data.annotations import ANY_CLASS
from pedestrian_ext.models import TaskAlignedAssigner, TaskAlignedHead
from pedestrian_ext.models.heads import assigner
from pedestrian_ext.models.heads.assigner import Assignment, Targets
from pedestrian_ext.models.heads.branches import expected_sides
from pedestrian_ext.models.heads.detections import detections
from pedestrian_ext.models.heads.grid import Grid

SIDE = 128
STRIDES = (4, 8, 16, 32)
GRID = Grid([(SIDE // s, SIDE // s) for s in STRIDES], STRIDES, torch.device("cpu"))
NO_ROWS = torch.empty(0, 6)


def outputs(images, classes=1, lean=0.5):
    """Random logits and distributions. A greater ``lean`` gives smaller boxes."""
    sides = torch.randn(images, len(GRID), 4, 16) * 2 - lean * torch.arange(16)
    return torch.randn(images, len(GRID), classes, requires_grad=True), sides.requires_grad_()


def head(classes=1, **test_cfg):
    module = {
        "type": "V8HeadModule",
        "num_classes": classes,
        "in_channels": [8] * 4,
        "featmap_strides": STRIDES,
    }
    return TaskAlignedHead(module, test_cfg=test_cfg)


def inside(box):
    return ((GRID.centres > torch.tensor(box[:2])) & (GRID.centres < torch.tensor(box[2:]))).all(1)


@given(
    seed=st.integers(0, 9999),
    people=st.lists(st.sampled_from([0, 1, 5, 60]), min_size=1, max_size=3).filter(any),
    classes=st.sampled_from([1, 3]),
    largest=st.sampled_from([0.15, 0.6]),
    lean=st.sampled_from([0, 0.5, 1.5]),
    pairs=st.sampled_from([500, 1 << 17]),
    as_on_a_gpu=st.booleans(),
)
def test_targets_equal_mmyolos(seed, people, classes, largest, lean, pairs, as_on_a_gpu):
    torch.manual_seed(seed)
    rows, images = random_rows(people, SIDE, classes, largest).double(), len(people)
    logits, sides = (x.detach().double().flatten(0, 1) for x in outputs(images, classes, lean))
    targets = Targets(rows[:, 0].long(), rows[:, 1].long(), rows[:, 2:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(assigner.PAIRS, "cpu", pairs)
        ours = TaskAlignedAssigner()(logits, sides, GRID, targets, targets if as_on_a_gpu else None)
    assert not ours.scores[~ours.real].any()
    order = ours.cells[ours.real].argsort()
    ours = Assignment(*(column[ours.real][order] for column in ours))

    stock = BatchTaskAlignedAssigner(classes, topk=10, alpha=0.5, beta=6, eps=1e-9, use_ciou=True)
    # MMYOLO fills a short list of candidates with any cells of zero alignment, which is a tie.
    choose = stock.select_topk_candidates
    stock.select_topk_candidates = lambda alignment, **options: choose(alignment, **options) * (alignment > 0)
    padded = gt_instances_preprocess(rows, images)
    boxes = GRID.boxes(torch.arange(len(sides)), expected_sides(sides)).view(images, -1, 4)
    scores, real = logits.sigmoid().view(images, -1, classes), (padded[..., 1:].sum(-1, True) > 0).float()
    theirs = stock(boxes, scores, GRID.centres, padded[..., :1], padded[..., 1:], real)

    assert torch.equal(ours.cells, theirs["fg_mask_pre_prior"].view(-1).nonzero()[:, 0])
    assert_close(targets.boxes[ours.targets], theirs["assigned_bboxes"].view(-1, 4)[ours.cells])
    aims = theirs["assigned_scores"].view(-1, classes)[ours.cells, targets.labels[ours.targets]]
    assert_close(ours.scores, aims, atol=1e-6, rtol=1e-5)


@given(st.lists(st.tuples(*[st.integers(-20, SIDE + 20)] * 4), max_size=6))
def test_covered_cells_are_those_whose_centres_are_strictly_inside(boxes):
    planes = torch.arange(len(boxes)) % 2
    covered = GRID.covered(GRID.windows(torch.tensor(boxes).view(-1, 4).float()), planes, 2)
    expected = torch.zeros(2, len(GRID), dtype=torch.bool)
    for plane, box in zip(planes, boxes, strict=True):
        expected[plane] |= inside(box)
    assert torch.equal(covered, expected)


@pytest.mark.parametrize(("label", "spared"), [(0, [0]), (1, [1]), (ANY_CLASS, [0, 1])])
def test_an_ignore_region_spares_its_cells_unless_they_are_assigned(label, spared):
    torch.manual_seed(0)
    logits, sides = outputs(2, classes=2)
    person, region = (40.0, 30.0, 70.0, 100.0), (20.0, 20.0, 90.0, 110.0)
    batch = {
        "bboxes_labels": torch.tensor([[1, 0, *person]]),
        "ignored_labels": torch.tensor([[1, label, *region]]),
    }
    losses = head(2).loss_of(logits, sides, GRID, batch)
    assigned = torch.autograd.grad(losses["loss_dfl"], sides, retain_graph=True)[0][1].flatten(1).any(1)
    silent = torch.autograd.grad(losses["loss_cls"], logits)[0] == 0
    assert assigned.sum() == 10
    expected = torch.zeros_like(silent)
    expected[1, :, spared] = (inside(region) & ~assigned)[:, None]
    assert torch.equal(silent, expected)


@pytest.mark.parametrize("ignored", [NO_ROWS, torch.tensor([[0.0, 0, 0, 0, SIDE, SIDE]])])
def test_a_batch_without_people_has_a_finite_loss_that_reaches_both_branches(ignored):
    logits, sides = outputs(2)
    losses = head().loss_of(logits, sides, GRID, {"bboxes_labels": NO_ROWS, "ignored_labels": ignored})
    sum(losses.values()).backward()
    assert losses["loss_cls"] > 0 and losses["loss_bbox"] == losses["loss_dfl"] == losses["unassigned"] == 0
    assert logits.grad.isfinite().all() and not sides.grad.any()


def test_a_box_whose_corners_sum_to_less_than_zero_is_no_padding():
    batch = {"bboxes_labels": torch.tensor([[0.0, 0, -60, -60, 40, 60]])}
    assert head().loss_of(*outputs(1, lean=0), GRID, batch)["loss_bbox"] > 0


def test_a_person_between_cell_centres_is_counted_as_unassigned():
    batch = {"bboxes_labels": torch.tensor([[0.0, 0, 22.5, 10, 23.9, 60], [0, 0, 60, 20, 90, 100]])}
    assert head().loss_of(*outputs(1), GRID, batch)["unassigned"] == 0.5


def test_the_loss_is_float32_under_bf16():
    model, levels = head(), [torch.randn(2, 8, SIDE // s, SIDE // s) for s in STRIDES]
    batch = {"bboxes_labels": random_rows([4, 4], SIDE)}
    with torch.autocast("cpu", torch.bfloat16):
        mixed, (logits, sides) = model.loss(levels, batch), model(levels)
    assert logits.dtype == torch.bfloat16
    assert_close(mixed, model.loss_of(logits.float(), sides.float(), GRID, batch))


def test_a_crowd_of_400_is_kept_whole():
    scores, sides = torch.zeros(len(GRID), 1), torch.zeros(len(GRID), 4, 16)
    scores[:400], sides[..., 1] = 0.9, 50

    def kept(scores):
        return detections(
            scores, lambda cells: GRID.boxes(cells, expected_sides(sides[cells])), head().test_cfg
        )

    assert len(kept(scores)) == 400
    assert len(kept(scores * 0)) == 0
