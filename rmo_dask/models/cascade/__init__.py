"""The cascade of Liu et al.: votes on lists of reversal pairs."""
