{ global: strew_*; local: *; };
