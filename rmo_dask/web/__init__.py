"""The upload page and JSON API."""
