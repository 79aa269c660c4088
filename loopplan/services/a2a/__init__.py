"""Tasks that outside A2A agents carry out, for a callback step or for a wake."""
