_base_ = "../satrn/big.py"
model = dict(
    backbone=None,
    encoder=dict(type="FANEncoder", out_channels=512),
    decoder=dict(
        type="AttentionLSTMDecoder",
        hidden_ratio=0.5,
        holistic=False,
        attention_kernel=1,
        output_relu=False,
    ),
)
