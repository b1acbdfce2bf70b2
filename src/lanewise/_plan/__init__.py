"""The kernel registry, and plans: checked calls that are bound to a kernel."""

from lanewise._plan import (
    activations,
    expanding,
    gpu_kernels,
    indexed,
    mode,
    pieces,
    pooling,
    spreading,
)

for family in (pooling, indexed, mode, expanding, spreading, pieces, activations, gpu_kernels):
    family.register()
