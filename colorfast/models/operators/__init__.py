"""ONNX operators as PyTorch functions. Each names every attribute that it implements, and no other is accepted."""
