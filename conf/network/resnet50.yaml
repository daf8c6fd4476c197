# A ResNet50 that is pretrained on ImageNet, with its norm layers converted to BatchRenorm.
defaults: [timm, _self_]
name: resnet50.a1_in1k
batch_renorm: true
