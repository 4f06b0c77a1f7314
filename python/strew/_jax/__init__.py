"""JAX's lowered functions and saved programs, as sources for the compiler."""
