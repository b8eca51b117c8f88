"""Samples in two dimensions, by t-SNE or UMAP."""
