"""Times lanewise on an NVIDIA GPU. Run it with `make bench-gpu`."""
