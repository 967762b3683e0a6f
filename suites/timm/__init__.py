"""Image models from the timm library."""
