"""Networks as ONNX graphs: splitting, bounding, whitening and colouring, and the runtimes."""
