"""Every shipped model config, so that a new one is covered as soon as it exists."""

import pytest
import torch
from mmdet.structures import DetDataSample

from pedestrian_ext.data.loading.batches import BatchKey
from pedestrian_ext.engine import PedestrianRunner
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.shipped import model_configs

# A paper's experiment adds only its data to a model.
MODELS = [name for name, path in model_configs().items() if "data_root" not in path.read_text()]
SIDE = 128


def test_every_baseline_of_both_papers_is_shipped():
    yolos = ["v5n", "v6n", "v7-tiny", "v8n", "v9t", "11n", "-world-n"]
    others = ["ssd512", "detr", "faster-rcnn", "mask-rcnn", "rt-detr-l", "rtmdet-tiny"]
    assert {f"{name}.py" for name in [*(f"yolo{version}" for version in yolos), *others]} <= set(MODELS)


@pytest.mark.parametrize("config", MODELS)
def test_a_model_trains_a_step_and_predicts(config, scenes):
    cfg = load_config(config, {"data_root": str(scenes), "img_size": SIDE, "batch_size": 2, "num_workers": 0})
    if "rcnn" in config:  # Their heads cost as much for a tiny image as for a large one.
        cfg.model.train_cfg.rcnn.sampler.num = cfg.model.test_proposals.max_per_img = 16
    assert (cfg.model.test_cfg.score_thr, cfg.model.test_cfg.max_per_img) == (0.001, 1000)
    cfg.model.test_cfg.score_thr = 0  # An untrained model is sure of nothing.
    runner = PedestrianRunner(cfg)
    runner._prepare_training()
    runner.message_hub.update_info("epoch", 0)
    model, wrapper = runner.model.train(), runner.optim_wrapper

    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    held = [id(p) for group in wrapper.optimizer.param_groups for p in group["params"]]
    assert sorted(held) == sorted(map(id, trainable.values()))

    before, reached = {name: p.detach().clone() for name, p in trainable.items()}, set()
    for name, parameter in trainable.items():
        parameter.register_hook(lambda _, name=name: reached.add(name))
    wrapper.ends_epoch = True
    losses = model.train_step(runner.train_loop.dataloader.dataset[BatchKey(0, [0, 1])], wrapper)
    assert losses["loss"] > 0 and all(value.isfinite() for value in losses.values())
    assert reached == trainable.keys()  # Several processes need a gradient for every parameter.
    assert any(not torch.equal(p, before[name]) for name, p in trainable.items())
    assert all(p.isfinite().all() for p in trainable.values())

    meta = {"ori_shape": (100, 256), "scale_factor": (0.5, 0.5), "pad_param": (7, 7, 0, 0)}
    batch = {
        "inputs": torch.randint(256, (1, 3, 64, SIDE)).byte(),
        "data_samples": [DetDataSample(metainfo=meta)],
    }
    with torch.no_grad():
        found = model.eval().test_step(batch)[0].pred_instances
    assert 0 < len(found) <= 1000 and not found.labels.any()
    assert (found.bboxes >= 0).all() and (found.bboxes <= torch.tensor([256, 100] * 2)).all()
    assert (found.bboxes[:, 2:] >= found.bboxes[:, :2]).all()
