"""A model as a folder that predicts without PyTorch. `predict`, `decisions` and `people` are copied into it."""
