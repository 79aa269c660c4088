"""Who is in a tenant: members, scopes, agents and their keys."""
