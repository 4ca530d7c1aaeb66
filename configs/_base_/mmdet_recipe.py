# mmdet's way to train, on the same augmented batches as every other model. Each config adds its optimiser.
_base_ = "yolo_recipe.py"

# mmdet leaves SSD and the R-CNNs unclipped. Without its pretrained start and long run, they can diverge.
optim_wrapper = dict(
    _delete_=True, type="SummingOptimWrapper", nominal_batch_size=16, clip_grad=dict(max_norm=35)
)
# The rate falls tenfold where mmdet's 1x and 2x schedules have it fall, as shares of the run.
schedule = dict(
    warmup_epochs=0.1,
    min_warmup_batches=500,
    warmup_momentum=0.9,
    warmup_bias_lr=0,
    final_lr_factor=1,
    drop_at=(8 / 12, 11 / 12),
)
ema = None
