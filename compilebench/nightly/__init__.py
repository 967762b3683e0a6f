"""Holds runs against expected files, and against each other."""
