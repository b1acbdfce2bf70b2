"""The kernel registry, and plans: checked calls that are bound to a kernel."""

from lanewise._plan import activations, pooling

pooling.register()
activations.register()
