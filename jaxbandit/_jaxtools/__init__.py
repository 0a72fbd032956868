"""Tools for plain JAX programs, which the compiler and the simulator share."""
