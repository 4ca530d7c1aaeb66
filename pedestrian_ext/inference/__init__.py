"""Using a trained model. With an exported one, nothing here imports torch or the OpenMMLab stack."""
