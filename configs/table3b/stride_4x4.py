_base_ = "../satrn/small.py"
ablation = dict(label="1/4 x 1/4", order=2, reference=True)
