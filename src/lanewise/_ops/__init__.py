"""The operator families. Importing a family's `kernels` enters them in the registry."""

from importlib import import_module

for _family in ("pool", "unpool", "pool_grad", "concat", "elementwise", "softmax", "prelu"):
    import_module(f"{__name__}.{_family}.kernels")
