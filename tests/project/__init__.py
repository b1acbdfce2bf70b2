"""The manual, the package, and what earlier releases promised."""
