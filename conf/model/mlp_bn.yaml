_target_: fedreplay.models.mlp_bn
