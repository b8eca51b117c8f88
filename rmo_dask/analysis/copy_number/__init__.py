"""Copy number from array intensities, by the method of conumee."""
