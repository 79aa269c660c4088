"""REST routes. Each module has a `router`, which `api/app.py` lists."""
