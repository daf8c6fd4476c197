# AdamW at a low learning rate, for weights that are good already.
defaults: [adamw, _self_]
lr: 3.0e-5
