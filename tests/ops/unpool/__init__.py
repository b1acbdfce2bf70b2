"""The operators that read indices."""
