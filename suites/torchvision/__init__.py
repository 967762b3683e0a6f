"""torchvision's classification and segmentation models."""
