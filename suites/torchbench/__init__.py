"""The models of TorchBench, built in or from a checkout."""
