"""PyTorch's modules and exported programs, as sources for the compiler."""
