"""Takes the name from the standard library, so that tests can share modules between folders."""
