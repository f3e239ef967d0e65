"""Training a generator bundle. This needs PyTorch."""
