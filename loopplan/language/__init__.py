"""The plan language: source in, a compiled plan or diagnostics out. No I/O."""
