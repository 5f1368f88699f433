"""Dataset formats. Each is a function from a root folder and a split's name to sorted samples."""
