_base_ = ["_base_/settings.py", "_base_/mmdet_recipe.py"]

_attention = dict(embed_dims=256, num_heads=8, dropout=0.1)
_layer = dict(self_attn_cfg=_attention, ffn_cfg=dict(embed_dims=256, feedforward_channels=2048, ffn_drop=0.1))
model = dict(
    type="PedestrianDETR",
    _scope_="mmdet",
    num_queries=100,  # so it cannot find more than 100 people in an image
    # Its boxes are shares of the input, so it is scored on the shape that it was trained on.
    data_preprocessor=dict(type="SamplePreprocessor", square=True),
    # With norm_eval=None, BatchNorm learns its statistics unless load_from's were fixed in training.
    backbone=dict(type="ResNet", depth=50, out_indices=(3,), norm_eval=None),
    neck=dict(type="ChannelMapper", in_channels=[2048], kernel_size=1, out_channels=256, act_cfg=None),
    encoder=dict(num_layers=6, layer_cfg=_layer),
    decoder=dict(num_layers=6, layer_cfg=dict(cross_attn_cfg=_attention, **_layer)),
    positional_encoding=dict(num_feats=128, normalize=True),
    bbox_head=dict(type="IgnoringDETRHead", num_classes=None),  # Its defaults are DETR's losses.
    train_cfg=dict(
        assigner=dict(
            type="HungarianAssigner",
            match_costs=[
                dict(type="ClassificationCost", weight=1.0),
                dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                dict(type="IoUCost", iou_mode="giou", weight=2.0),
            ],
        )
    ),
    test_cfg=dict(score_thr=0.001, max_per_img=1000),
)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=0.0001, weight_decay=0.0001, fused=True),
    clip_grad=dict(max_norm=0.1, norm_type=2),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1, decay_mult=1.0))),
)
schedule = dict(warmup_epochs=0, drop_at=(100 / 150,))
augment = dict(mosaic=0)  # Four images would often hold more people than there are queries.
