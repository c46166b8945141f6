_target_: fedreplay.models.lenet_bn
