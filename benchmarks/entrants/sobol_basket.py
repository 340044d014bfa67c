"""The four-asset basket call by SciPy's Sobol points on principal components, to an error of 0.01: --seed SEED."""

import json
import sys

import numpy as np
from scipy import special
from scipy.stats import qmc

variances, axes = np.linalg.eigh(0.4**2 * 5 * (0.5 + 0.5 * np.eye(4)))
root, engines = (axes * variances**0.5)[:, ::-1], [qmc.Sobol(4, seed=16 * int(sys.argv[2]) + k) for k in range(16)]
sums, count, error = np.zeros(16), 0, np.inf
while error > 0.01:
    more = max(count, 1024)
    for k, engine in enumerate(engines):
        spots = 100 * np.exp(special.ndtri(engine.random(more) + 1e-12) @ root.T - 0.4**2 * 5 / 2)
        sums[k] += np.maximum(spots.mean(1) - 100, 0).sum()
    count += more
    error = 2.13 * (sums / count).std(ddof=1) / 4
print(json.dumps({"value": sums.mean() / count}))
