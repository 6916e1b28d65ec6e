_base_ = "../satrn/small.py"
model = dict(encoder=dict(feedforward="convolution", num_layers=6))
ablation = dict(label="convolution, 6 layers", order=5, series="convolution")
