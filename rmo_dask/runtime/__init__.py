"""What every layer needs: errors, outputs, progress and compiled kernels."""
