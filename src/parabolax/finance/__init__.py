"""Models and options, and the problems that price them. No method knows of them."""
