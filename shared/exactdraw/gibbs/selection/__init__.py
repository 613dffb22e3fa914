"""Updates for coins that compete to explain the same data, as in variable selection."""
