_base_ = "../satrn/small.py"
model = dict(encoder=dict(feedforward="pointwise"))
ablation = dict(label="pointwise, 9 layers", order=3, series="pointwise")
