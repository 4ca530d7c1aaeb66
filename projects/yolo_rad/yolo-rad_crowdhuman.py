_base_ = "yolo-rad_widerperson.py"

data_root = "data/crowdhuman"  # The same label policy gives the classes head and person here.
