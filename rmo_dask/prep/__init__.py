"""Quality control, imputation and normalisation."""
