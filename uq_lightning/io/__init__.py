"""Reading users' images and tables, without PyTorch. An export has a copy of it."""
