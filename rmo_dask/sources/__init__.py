"""GEO, GDC and pinned downloads."""
