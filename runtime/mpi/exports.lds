{ global: strewMakeMpiProcesses; local: *; };
