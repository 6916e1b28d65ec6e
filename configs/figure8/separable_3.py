_base_ = "../satrn/small.py"
model = dict(encoder=dict(num_layers=3))
ablation = dict(label="separable, 3 layers", order=7, series="separable")
