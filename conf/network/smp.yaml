# For masks: a network of segmentation-models-pytorch, which is an extra.
_target_: uq_lightning.nn.SegmentationModel
name: unet  # or fpn, deeplabv3plus, segformer and others
encoder: resnet18.a1_in1k  # any of timm's that gives feature maps
pretrained: true
batch_renorm: false
