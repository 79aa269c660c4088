"""HTTP: translation between requests and the operations in `loopplan`."""
