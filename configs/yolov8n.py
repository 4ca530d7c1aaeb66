_base_ = ["_base_/settings.py", "_base_/yolo_recipe.py"]

model = dict(
    type="PedestrianYOLO",
    num_classes=None,  # follows from the data
    backbone=dict(type="YOLOv8Backbone", widen_factor=0.25, deepen_factor=0.33),
    neck=dict(type="YOLOv8Neck", deepen_factor=0.33),
    bbox_head=dict(
        type="TaskAlignedHead",
        head_module=dict(type="V8HeadModule"),
        loss_bbox=dict(type="CompleteIoULoss"),
        box_weight=7.5,
        cls_weight=0.5,
        dfl_weight=1.5,
    ),
    train_cfg=dict(assigner=dict(type="TaskAlignedAssigner", topk=10, alpha=0.5, beta=6.0)),
    test_cfg=dict(
        score_thr=0.001,
        nms_pre=30000,
        nms=dict(type="nms", iou_threshold=0.7),
        max_per_img=1000,
        multi_label=True,
    ),
)
