# What every model shares. docs/training.md describes each setting.
runner_type = "PedestrianRunner"
default_scope = "mmyolo"
custom_imports = dict(imports=["pedestrian_ext.models", "pedestrian_ext.engine"])

data_root = None
data_format = None
image_root = None
classes = None
ignore_classes = None
label_policy = None
split_policy = None

img_size = 640
epochs = 100
batch_size = 16
num_workers = None
seed = 0

protocols = None
best_by = "coco/ap"
val_interval = 1
patience = None

device = None
precision = None
load_from = None
fine_tune = False
resume = False
work_dir = None

vis_backends = []
custom_hooks = []
env_cfg = dict(cudnn_benchmark=True, mp_cfg=dict(mp_start_method=None))
