"""Retraining on an inbox, so that the current model is only ever replaced by one no worse."""
