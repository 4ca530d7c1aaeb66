# The recipe of both papers: their optimiser settings, and Ultralytics' defaults where they are silent.
optim_wrapper = dict(
    type="SummingOptimWrapper",
    constructor="EveryParameterConstructor",
    optimizer=dict(type="SGD", lr=0.01, momentum=0.937, weight_decay=0.0005, nesterov=True),
    clip_grad=dict(max_norm=10.0),
    nominal_batch_size=64,
)
schedule = dict(
    warmup_epochs=3,
    min_warmup_batches=100,
    warmup_momentum=0.8,
    warmup_bias_lr=0.1,
    final_lr_factor=0.01,
)
ema = dict(decay=0.9999, ramp=2000)
augment = dict(
    mosaic=1.0,
    plain_epochs=10,
    scale=0.5,
    shift=0.1,
    flip=0.5,
    hue=0.015,
    saturation=0.7,
    brightness=0.4,
)
