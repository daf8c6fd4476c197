defaults: [small, _self_]
widths: [32, 64, 128]
