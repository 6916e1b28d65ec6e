_base_ = "../satrn/small.py"
model = dict(encoder=dict(feedforward="pointwise", num_layers=3))
ablation = dict(label="pointwise, 3 layers", order=1, series="pointwise")
