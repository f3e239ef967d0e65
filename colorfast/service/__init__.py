"""The server: an engine, and HTTP as its front."""
