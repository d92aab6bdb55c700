"""Takes a controller out of Python: as C99, and as an FMU made of that C."""
