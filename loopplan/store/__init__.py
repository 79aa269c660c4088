"""MongoDB. Each module declares the `INDEXES` of its collections, and `schema` lists the modules and creates them."""
