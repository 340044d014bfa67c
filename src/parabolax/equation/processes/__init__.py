"""The processes that move the state. Each owns its time step."""
