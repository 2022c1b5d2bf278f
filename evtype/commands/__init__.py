"""One function for each command. Each has the command's name, and is its Python call."""
