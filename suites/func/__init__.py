"""The transforms of torch.func, over small models."""
