"""MongoDB. A module here declares its own `INDEXES`, and `schema` creates them."""
