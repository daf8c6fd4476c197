defaults: [lipschitz_conv, _self_]
widths: [24, 96, 128]
depth: 3
hidden: [384, 384]
