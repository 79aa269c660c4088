"""What each type of node does. A module here has `enter`, and a node that waits also says how it goes on."""
