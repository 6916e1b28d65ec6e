_base_ = "middle.py"
model = dict(encoder=dict(num_layers=9), decoder=dict(num_layers=3))
