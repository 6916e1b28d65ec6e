_base_ = "../satrn/small.py"
model = dict(encoder=dict(feedforward="convolution", num_layers=3))
ablation = dict(label="convolution, 3 layers", order=4, series="convolution")
