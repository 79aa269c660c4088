"""Getting a step's message to people and agents outside: webhooks, notifiers, and the guard on what is dialled."""
