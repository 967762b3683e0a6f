"""Text, image and audio models from the transformers library."""
