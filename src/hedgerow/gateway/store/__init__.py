"""The tables of the state file. `gateway/state.py` opens it."""
