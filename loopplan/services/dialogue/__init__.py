"""Conversations with a facade. Their text stays in the session store, which expires it."""
