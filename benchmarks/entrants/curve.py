"""The Black-Scholes call whose price is wanted today at many spots. Its strike and maturity are 1."""

import numpy as np

VOLATILITY, RATE, SPOTS = 0.25, 0.05, np.linspace(0.7, 1.3, 13)
