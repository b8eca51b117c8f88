"""The sample × feature cube and its store."""
