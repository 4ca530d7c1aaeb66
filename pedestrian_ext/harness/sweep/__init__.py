"""Sweeps: a file gives rows, rows are resolved into runs, and runs are trained here or by Slurm."""
