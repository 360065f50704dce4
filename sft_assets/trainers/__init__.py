"""Other projects' trainers, made to take our files as they are. Each module needs its project installed."""
