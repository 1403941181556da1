"""The `secant` command. `app` declares it, and each command's work has a file of its own."""

from secant.cli.app import main as main
