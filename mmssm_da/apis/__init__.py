"""What the command line does, callable from Python. Each module has one function of its own name."""
