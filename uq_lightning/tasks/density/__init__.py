"""The likelihood of each image, under a flow."""
