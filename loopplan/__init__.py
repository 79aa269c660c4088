"""What the API, the workflows and the activities share."""
