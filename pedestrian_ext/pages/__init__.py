"""What the report pages share: one look, one way to fill a template and one way to draw a figure."""
