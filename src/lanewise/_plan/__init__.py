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
    sweeping,
)

_CPU = (pooling, indexed, mode, sweeping, expanding, spreading, pieces, activations)
for family in (*_CPU, gpu_kernels):
    family.register()
