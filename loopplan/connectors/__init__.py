"""Clients for the world outside: webhooks, notifiers and A2A agents, behind one guard against SSRF."""
