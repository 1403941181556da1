"""What all GPU back ends share. A GPU's API is reached through a `Driver`, which `driver.py` describes."""
