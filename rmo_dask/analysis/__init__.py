"""Validation, survival, embeddings, markers and copy number."""
