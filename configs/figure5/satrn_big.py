_base_ = "../satrn/big.py"
ablation = dict(label="SATRN-big", order=6, reference=True, series="SATRN")
