"""The product's operations. REST, MCP, the console and the activities all call these."""
