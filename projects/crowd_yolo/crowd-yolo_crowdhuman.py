# Full boxes by the official rules. No one has run this yet.
_base_ = "crowd-yolo.py"

data_root = "data/crowdhuman"
epochs = 300
val_interval = 5
best_by = "crowdhuman/mr2"
# Over 280,000 steps, a lower rate, a longer average and an end without mosaic are the usual choices.
optim_wrapper = dict(optimizer=dict(lr=0.002))
ema = dict(decay=0.9995, ramp=2000)
augment = dict(plain_epochs=15)
