"""CPU kernels for the poolings that have a reducer. Those for medians and modes are in `order`.

`strategies` chooses one, a sizing module sets its parameters, and the module that bears its name
generates it. The adaptive and global poolings use the same kernels.
"""
