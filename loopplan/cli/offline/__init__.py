"""Commands that need no server: checking files, and testing plans on a virtual clock."""
