"""Small forms of the published networks, for 24 features, as `model` sections."""

_STAGES = {
    "frequency_strides": [1, 2, 2],
    "time_strides": [1, 2, 2],
    "blocks": [1, 1, 1],
    "expansions": [2, 1, 0.75],
    "time_divisors": [12, 12, 8],
}
SMALL = {
    "campplus": {"encoder": "campplus", "channels": 16, "encoder_params": {"layers": [2, 2, 1]}},
    "eres2netv2": {"encoder": "eres2netv2", "channels": 4, "encoder_params": {"blocks": [1, 1, 2, 1], "scale": 3}},
    "redimnet2": {
        "encoder": "redimnet2",
        "channels": 4,
        "aggregation_channels": 5,
        "encoder_params": _STAGES | {"agg_gnorm": True},
    },
    "ecapa-speechbrain": {"encoder": "ecapa-speechbrain", "channels": 16},
    "xvector-kaldi": {"encoder": "xvector-kaldi", "channels": 16},
}
_REPVGG = {"num_blocks": [1, 2, 1, 1], "width_multiplier": [1, 1, 1, 0.5]}
_CONFORMER = {"num_blocks": 1, "attention_heads": 2, "dropout_rate": 0}
OF_ASV = {
    "ecapa-online": {"encoder": "ecapa-online", "channels": 16},
    "extended-tdnn": {
        "encoder": "extended-tdnn",
        "channels": 8,
        "pooling": "xi-postdist-softplus2",
        "encoder_params": {"SE": True, "skip_connection": True},
    },
    "factored-tdnn": {
        "encoder": "factored-tdnn",
        "channels": 8,
        "pooling": "mqmha",
        "pooling_params": {"num_head": 2, "affine_layers": 2, "time_attention": True},
    },
    "se-resnet": {"encoder": "se-resnet", "channels": 4, "encoder_params": {"layers": [1, 1, 1, 1]}},
    "pre-activated se-resnet": {
        "encoder": "se-resnet",
        "channels": 2,
        "encoder_params": {"layers": [1, 1, 1, 1], "block": "Bottleneck", "full_pre_activation": True},
    },
    "repspk": {"encoder": "repvgg", "channels": 4, "encoder_params": _REPVGG},
    "repvgg": {"encoder": "repvgg", "channels": 4, "encoder_params": _REPVGG | {"block": "RepVGG", "use_se": True}},
    "conformer": {"encoder": "conformer", "channels": 8, "encoder_params": _CONFORMER},
    "conformer by 6": {
        "encoder": "conformer",
        "channels": 8,
        "encoder_params": _CONFORMER | {"input_layer": "conv2d6"},
    },
}
