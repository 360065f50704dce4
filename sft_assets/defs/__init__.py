"""The pipeline as Dagster assets. Thin, and the only code that imports Dagster."""

import warnings

import dagster as dg

# One range in one run needs `backfill_policy`, and users can do nothing about its being in beta.
warnings.filterwarnings("ignore", "Parameter `backfill_policy`", dg.BetaWarning)
