_base_ = "../satrn/big.py"
ablation = dict(label="SATRN + SATRN", order=4, reference=True)
