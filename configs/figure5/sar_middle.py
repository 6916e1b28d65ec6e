_base_ = "../sar/middle.py"
ablation = dict(label="SAR-middle", order=2, series="SAR")
