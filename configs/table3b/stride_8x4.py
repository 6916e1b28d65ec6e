_base_ = "../satrn/small.py"
model = dict(backbone=dict(stride=(8, 4)))
ablation = dict(label="1/8 x 1/4", order=3)
