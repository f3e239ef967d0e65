"""How far is an answer proven to hold? docs/certificates.md has the argument."""
