"""The public functions, with their argument checks and shape inference."""
