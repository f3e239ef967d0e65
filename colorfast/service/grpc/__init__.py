"""The gRPC front. It needs the `grpc` extra."""
