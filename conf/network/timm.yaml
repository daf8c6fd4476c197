# Any network of timm's registry, pretrained or not.
_target_: uq_lightning.nn.Timm
name: resnet18.a1_in1k
pretrained: true
batch_renorm: false
