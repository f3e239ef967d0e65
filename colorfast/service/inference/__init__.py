"""The Open Inference Protocol (KServe v2), as far as it is the same over REST and gRPC."""
