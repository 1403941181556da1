"""Fast Fourier transforms. Each lane of a vector holds a line of its own, so no butterfly needs a shuffle."""
