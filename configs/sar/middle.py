_base_ = "../satrn/big.py"
model = dict(
    backbone=None,
    encoder=dict(type="SARResNet", depth=34, out_channels=512),
    decoder=dict(type="AttentionLSTMDecoder"),
)
