{ global: strewMakeCudnnLibrary; local: *; };
