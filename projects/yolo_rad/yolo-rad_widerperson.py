_base_ = "yolo-rad.py"

data_root = "data/widerperson"
label_policy = "yolo-rad"
split_policy = "paper-8-2"
best_by = "paper/fitness"
epochs = 300
batch_size = 8
