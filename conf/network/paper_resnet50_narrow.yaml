# The paper's ResNet50 at a quarter of its width, for a short training.
defaults: [paper_resnet50, _self_]
width: 16
zero_init_residual: true
