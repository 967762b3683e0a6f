"""Backends, their options, and how their kernels are built and cached."""
