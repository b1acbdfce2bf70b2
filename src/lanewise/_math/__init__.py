"""Value in, value out, for any lane count: reducers and the maths they need."""
