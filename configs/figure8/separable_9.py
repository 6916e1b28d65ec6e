_base_ = "../satrn/small.py"
ablation = dict(label="separable, 9 layers", order=9, reference=True, series="separable")
