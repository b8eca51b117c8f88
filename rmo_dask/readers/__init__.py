"""File formats and sample sheets."""
