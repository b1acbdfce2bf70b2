"""The kernel that expands small windows back into their cells: unpooling and the gradients."""
