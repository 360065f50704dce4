"""The pipeline as Dagster assets. Thin, and the only code that imports Dagster."""
