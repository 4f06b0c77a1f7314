"""Small programs with known results, for the simulated device and for the GPU kit."""

from programs import collectives, kernels, products, steering
from programs.program import CASES

__all__ = ["CASES", "collectives", "kernels", "products", "steering"]
