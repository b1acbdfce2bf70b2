"""The kinds of array that go in and come out."""
