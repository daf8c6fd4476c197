"""A model as a folder that predicts without PyTorch. `predict.py` and all that it imports are copied into it."""
