"""The kernel registry, and plans: checked calls that are bound to a kernel."""

from lanewise._plan import activations, gpu_kernels, indexed, pieces, pooling, spreading

for family in (pooling, indexed, spreading, pieces, activations, gpu_kernels):
    family.register()
