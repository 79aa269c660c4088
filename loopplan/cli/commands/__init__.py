"""Commands. Every module here is loaded at start-up, so each imports heavy things inside its commands."""
