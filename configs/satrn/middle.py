_base_ = "big.py"
model = dict(backbone=dict(out_channels=256))
