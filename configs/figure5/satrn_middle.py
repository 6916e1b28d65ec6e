_base_ = "../satrn/middle.py"
ablation = dict(label="SATRN-middle", order=5, series="SATRN")
