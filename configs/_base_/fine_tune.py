# With fine_tune=True, these replace a shipped config's values. The model keeps its own optimiser.
epochs = 30
patience = 8
# The biases' high warm-up rate is for a new head, and would undo a trained one.
schedule = dict(lr_factor=0.1, warmup_epochs=1, min_warmup_batches=50, warmup_bias_lr=0)
