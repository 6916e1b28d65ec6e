# mmocr 1.x's full-size SATRN.
_base_ = "mmocr_small.py"
model = dict(backbone=dict(out_channels=512), encoder=dict(num_layers=12))
