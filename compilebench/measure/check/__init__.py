"""The verdict: run the same calls several ways, observe everything, and compare."""
