_base_ = "../sar/middle.py"
ablation = dict(label="ResNet + LSTM", order=1)
