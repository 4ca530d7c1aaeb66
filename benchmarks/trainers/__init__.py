"""The trainers that benchmarks/training.py compares. Each module has ``train(job, watch)``."""
