"""Many runs at once: sweeps make them, and the leaderboard compares them."""
