"""Recurrent networks, built in and written as Python loops."""
