_base_ = "../satrn/big.py"
model = dict(image_size=(48, 100), max_length=50)
data = dict(lines=2, pipeline=[dict(type="Rotate", degrees=5)])
ablation = dict(label="SATRN (2D)", order=3, reference=True, test="multiline")
