"""`@fuse`: traces a NumPy function into a graph, and runs it in few passes over memory."""
