"""Single operators, patterns that a compiler should fuse, and the cost of a call."""
