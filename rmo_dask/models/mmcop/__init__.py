"""MMCOP (Tang, Wan and Zou): tissue-specific features, and one forest for each tissue."""
