# Any classifier of torchvision.models, pretrained or not.
_target_: uq_lightning.nn.Torchvision
name: resnet50
pretrained: true
batch_renorm: false
