_base_ = "fa-yolo.py"

data_root = "data/rtts"
label_policy = "fa-yolo"
split_policy = "paper-8-1-1"
best_by = "paper/fitness"
