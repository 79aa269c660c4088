"""The console: pages that are rendered on the server from the same operations as REST."""
