"""What every operator promises, and a folder for each family of operators."""
