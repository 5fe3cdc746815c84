"""The passes over a lowered program, a file each. `building.py` runs them in order."""
