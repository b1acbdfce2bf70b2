"""concat and split."""
