"""Testing methods and models on samples that they have not seen."""
