"""Job files, clusters and retraining."""
