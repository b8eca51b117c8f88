"""The random forest baseline of Liu et al., and trees that other methods can use."""
