"""`python -m secant`."""

from secant.cli import main

if __name__ == "__main__":
    main()
