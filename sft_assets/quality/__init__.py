"""Checks as plain functions, and the report."""
