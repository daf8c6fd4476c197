_target_: uq_lightning.nn.Timm
name: resnet18.a1_in1k
pretrained: true
batch_renorm: false
