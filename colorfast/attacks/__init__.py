"""The attacks that training, the build and the audit share. They need PyTorch."""
