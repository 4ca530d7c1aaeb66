"""Run records to a page, tables and figures. It needs no torch, and runs no code from a run's folder."""
