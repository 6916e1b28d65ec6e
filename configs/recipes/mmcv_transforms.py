# mmcv's transforms in a pipeline. They need the extra: pip install '.[mmcv]'
_base_ = "../satrn/nano.py"
data = dict(
    pipeline=[
        dict(type="mmcv.RandomResize", scale=(128, 32), ratio_range=(0.6, 1.2), keep_ratio=True),
        dict(type="mmcv.Pad", size_divisor=4, padding_mode="edge"),
    ]
)
