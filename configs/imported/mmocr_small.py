# mmocr 1.x's small SATRN. `satrn import` reads the width and depths from the checkpoint.
_base_ = "../satrn/middle.py"
model = dict(
    charset=(
        "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
        "!\"#$%&'()*+,-./:;<=>?@[\\]_`~\ufffd"
    ),
    image_channels=3,
    # mmocr applies ImageNet's constants to BGR pixels, so in RGB order they are reversed.
    pixel_mean=(103.53, 116.28, 123.675),
    pixel_std=(57.375, 57.12, 58.395),
    antialias=False,
    encoder=dict(
        num_layers=6, qk_ratio=1, attention_bias=False, position_encoding=dict(hidden_ratio=1)
    ),
    decoder=dict(
        qk_ratio=1,
        attention_bias=False,
        activation="gelu",
        scale_embedding=False,
        final_norm_eps=1e-6,
    ),
    head=dict(unused_classes=1),
)
