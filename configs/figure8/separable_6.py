_base_ = "../satrn/small.py"
model = dict(encoder=dict(num_layers=6))
ablation = dict(label="separable, 6 layers", order=8, series="separable")
