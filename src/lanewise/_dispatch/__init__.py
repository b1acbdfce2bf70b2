"""From a call to a running kernel: the operator table, the call cache, the registry and plans."""
