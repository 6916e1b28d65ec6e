_base_ = "../sar/big.py"
ablation = dict(label="SAR-big", order=3, series="SAR")
