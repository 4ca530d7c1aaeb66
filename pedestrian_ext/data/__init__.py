"""Files to annotations, and annotations to batches."""
