"""The agent runtime: the tool loop, model providers, MCP tools and concurrency slots."""
