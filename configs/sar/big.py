_base_ = "middle.py"
model = dict(encoder=dict(depth=101))
