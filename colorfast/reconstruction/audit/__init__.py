"""Auditing a generator bundle. This needs PyTorch."""
