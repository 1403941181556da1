"""PyTorch: `.pt2` files, modules, and the back end of `torch.compile`. All three run on one table of ATen ops."""
