_base_ = ["_base_/settings.py", "_base_/mmdet_recipe.py", "mmdet::_base_/models/faster-rcnn_r50_fpn.py"]

_assigner = dict(type="CrowdIoUAssigner", ignore_iof_thr=0.5)
model = dict(
    type="PedestrianRCNN",
    data_preprocessor=dict(_delete_=True, type="SamplePreprocessor"),
    # With norm_eval=None, BatchNorm learns its statistics unless load_from's were fixed in training.
    backbone=dict(frozen_stages=-1, norm_eval=None, init_cfg=None),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(use_torchvision=True)),
        bbox_head=dict(num_classes=None),
    ),
    train_cfg=dict(rpn=dict(assigner=_assigner), rcnn=dict(assigner=_assigner)),
    test_proposals=dict(
        nms_pre=1000, max_per_img=1000, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0
    ),
    test_cfg=dict(_delete_=True, score_thr=0.001, nms=dict(type="nms", iou_threshold=0.5), max_per_img=1000),
)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.02, momentum=0.9, weight_decay=0.0001))
