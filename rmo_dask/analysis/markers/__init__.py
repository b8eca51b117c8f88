"""The features that mark each class, and their genes."""
