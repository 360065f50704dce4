"""In what order the chosen rows come, and in which pack or chunk."""
