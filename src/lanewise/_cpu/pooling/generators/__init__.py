"""One module for each strategy, and their shared parts. Imported only to compile."""
