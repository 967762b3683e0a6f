"""The operators and sample inputs of torch's own tests."""
