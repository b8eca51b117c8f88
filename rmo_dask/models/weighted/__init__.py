"""The default method: a calibrated logistic model on the order of pairs of probes."""
