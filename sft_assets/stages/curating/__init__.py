"""The parts of the curating stage: its fingerprints, the scan of each unit, and the matches that it shows."""
