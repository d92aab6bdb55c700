"""Runs controllers beside a PLC, keeps their record, and measures what they saved."""
