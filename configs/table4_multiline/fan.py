_base_ = "../_base_/fan.py"
model = dict(image_size=(48, 100), max_length=50)
data = dict(lines=2, pipeline=[dict(type="Rotate", degrees=5)])
ablation = dict(label="FAN (1D)", order=1, test="multiline")
