_base_ = "../sar/small.py"
ablation = dict(label="SAR-small", order=1, series="SAR")
