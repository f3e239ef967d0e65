"""The stored form of a model: one immutable, checksummed folder."""
