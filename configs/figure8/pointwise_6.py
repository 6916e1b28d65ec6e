_base_ = "../satrn/small.py"
model = dict(encoder=dict(feedforward="pointwise", num_layers=6))
ablation = dict(label="pointwise, 6 layers", order=2, series="pointwise")
