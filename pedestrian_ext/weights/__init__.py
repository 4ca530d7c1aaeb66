"""Other projects' weights: how they are found, opened safely, renamed and fitted to a model of ours."""
