# For model=probe: any network of timm's registry.
_target_: uq_lightning.nn.Backbone
name: vit_small_patch14_dinov2.lvd142m
pretrained: true
weights: null  # a local file, in place of the published weights
depths: [0.67, 0.83, 1.0]  # after which blocks or stages the patches are pooled, as shares of them all
statistics: [mean, std]  # over the patches; max is the third
disc: false  # use only the patches inside the inscribed circle
