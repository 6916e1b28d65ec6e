_base_ = "../satrn/small.py"
model = dict(encoder=dict(feedforward="convolution"))
ablation = dict(label="convolution, 9 layers", order=6, series="convolution")
