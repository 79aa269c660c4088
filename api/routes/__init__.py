"""REST routes. Each module has a `router`, which `api/server.py` lists."""
