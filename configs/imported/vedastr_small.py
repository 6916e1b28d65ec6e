# vedastr's small SATRN.
_base_ = "../satrn/small.py"
model = dict(
    charset=(
        "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
        "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"
    ),
    pixel_mean=127.5,
    pixel_std=127.5,
    antialias=False,
    encoder=dict(
        feedforward="convolution",
        batch_norm=False,
        qk_ratio=1,
        norm_first=False,
        position_encoding=dict(hidden_ratio=1),
    ),
    decoder=dict(qk_ratio=1, norm_first=False),
)
