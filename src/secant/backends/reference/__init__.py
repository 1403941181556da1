"""The reference back end: plain NumPy. It shares no arithmetic with the others, so it can check them."""
