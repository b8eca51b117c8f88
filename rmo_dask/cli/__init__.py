"""The `rmo` command: options and printing, over the functions in `steps`."""
