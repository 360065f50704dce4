"""Local, remote and Hub files, cut into units of work that yield rows."""
