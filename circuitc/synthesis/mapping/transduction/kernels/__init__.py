"""The compiled kernels of simulation-guided resubstitution."""
