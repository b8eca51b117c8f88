"""Survival by predicted origin or any sample column."""
