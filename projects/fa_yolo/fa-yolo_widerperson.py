_base_ = "fa-yolo.py"

data_root = "data/widerperson"
label_policy = "fa-yolo"
split_policy = "paper-8-2"
best_by = "paper/fitness"
