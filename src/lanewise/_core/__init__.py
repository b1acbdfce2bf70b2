"""Dtypes, window geometry, targets and array access. Nothing here loads LLVM."""
