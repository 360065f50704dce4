"""The typed recipe: one YAML file that says what to build."""
