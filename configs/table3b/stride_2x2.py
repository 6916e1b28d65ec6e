_base_ = "../satrn/small.py"
model = dict(backbone=dict(stride=(2, 2)))
ablation = dict(label="1/2 x 1/2", order=1)
