"""The networks, what they see of the state, and how they are fitted."""
