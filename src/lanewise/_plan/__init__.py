"""The kernel registry, and plans: checked calls that are bound to a kernel."""

from lanewise._plan import activations, indexed, pieces, pooling, spreading

for family in (pooling, indexed, spreading, pieces, activations):
    family.register()
