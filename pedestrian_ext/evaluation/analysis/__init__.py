"""Why a score is what it is: each error's kind and cost, and who is missed. None of it needs torch."""
