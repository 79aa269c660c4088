"""One module for each type of node: its syntax, its ports and its checks. `registry.py` lists them."""
