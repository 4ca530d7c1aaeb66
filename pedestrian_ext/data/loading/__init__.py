"""Annotations to batches. Workers import this alone, without the OpenMMLab stack."""
