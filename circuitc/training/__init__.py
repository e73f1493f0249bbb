"""Training to a proved global optimum, after Brand, Ganian and Rocton (NeurIPS 2023)."""
