_base_ = "../satrn/small.py"
ablation = dict(label="SATRN-small", order=4, series="SATRN")
