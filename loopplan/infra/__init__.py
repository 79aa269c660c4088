"""A process's connections to MongoDB and Temporal, its background tasks, and fairness between tenants."""
