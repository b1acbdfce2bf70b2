"""The code that is generated for each target."""
