"""The guides: small robust networks that shortlist classes."""
