"""``pedext analyze``: one or two runs to a page. ``evaluation.analysis`` has the arithmetic."""
