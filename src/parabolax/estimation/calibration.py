"""The constants that enter an error bar.

Each is derived, with its formula, or fitted, with the families of benchmarks/calibration.py on which it acts. That
benchmark also reports the coverage with each fitted constant switched off. A fitted constant only ever widens a bar.
Constants that choose what to do next, and so affect only speed, stay with their methods.
"""

# Derived: quantiles and tests

QUANTILE = 1.96  # of the normal law, at 97.5%
REPLICATES_QUANTILE = 2.13  # the same of Student's law, for the 16 replicates of a Sobol sequence
GROUPS_QUANTILE = 2.04  # and for the 32 or more groups of paths behind a derivative
RULE_OF_THREE = 3  # -log(0.05): with 95% confidence, what none of n paths has met has a chance below this over n
EVIDENCE = 3  # standard errors, for a test that is made once; noise passes it 3 times in 1,000
REPEATED_EVIDENCE = 3.5  # the same chance in all, for a test that is made at each of 6 looks
FORWARD_EVIDENCE = 4  # the same for up to 3 assets, by Student's law with 16 replicates
MAX_ALIGNMENT = QUANTILE**2  # a random unit vector in m dimensions has a squared component below this over m

# Derived: time steps. At order p, the error that remains is the last change over 2^p - 1.

FIRST_ORDER_SHARE = 1
SECOND_ORDER_GAIN = 3

# Derived: rounding, as a share of the solution's size

DOUBLE_ROUNDING = 1e-7  # Sobol's normals are made in single precision, and normal equations keep half of a double
SINGLE_ROUNDING = 1e-5  # a hundred units in the last place: the random walk of the 10,000 roundings on a long path
MESH_ROUNDING = 1e-9  # a break point is located to this share of a standard deviation
ROUNDING_UNITS = 4  # in the last place: the random walk of one rounding on each of the 16 dates of a first grid

# Fitted: Richardson extrapolation. A discrepancy can vanish by chance, so extrapolation is believed to cut the error by
# no more than these factors.

MAX_GAIN_AT_SECOND_ORDER = 20  # manufactured, cole_hopf, riccati, bond
MAX_GAIN_AT_LOWER_ORDER = 40  # american, jump_cole_hopf
NEXT_TERM_MARGIN = 1.1  # american, jump_cole_hopf
MAX_SLOWDOWN = 0.4  # of convergence, against its order: american, jump_cole_hopf
USUAL_DISCREPANCY = 0.6  # with n exercise dates, it is this times the correction over sqrt(n): american

# Fitted: the linearisation error of `backward`, as shares of its estimate

UNEVEN_MARGIN = 0.4  # for a fit's error that is not spread evenly over time and space: manufactured, cole_hopf, riccati
HIGHER_ORDER_MARGIN = 2  # times the estimate's ratio to the fit's error, for the terms after the square: the same

# Fitted: Sobol paths. At a jump all replicates can agree by chance, though each is off by up to one point's share.

SOBOL_GRAIN = 4  # that share, in standard deviations of the payoff over the number of paths: european

# Fitted: `flow`, on all families of up to three dimensions

SURFACE_QUANTILE = 0.97  # the share of the probe points at which the error must cover the change
MAX_BASIS_GAIN = 4  # the most that twice the basis is believed to gain, since two bases can agree by chance
SECOND_ORDER_SHARE = 0.5  # of the last change with the time step, in place of a third

# Fitted: `finite-difference`, in benchmarks/mesh_calibration.py.

MESH_GAIN = 2  # by which the discrepancy exceeds the error, in place of the 3 of the second order
MESH_ORDER_MARGIN = 1.3  # where the levels show a lower order
MESH_NEXT_TERM = 2.5  # the error is at least this times the correction, over the nodes of the coarsest level's axis
MAX_GAIN_AT_BOUNDARY = 8  # of extrapolation, with an exercise boundary or a terminal jump that runs between the nodes
MAX_MESH_ORDER = 3  # at which the error is believed to fall from one round to the next
SURFACE_GAIN = 2  # the same as MESH_GAIN, where the discrepancy includes a coarser level's interpolation

# Fitted: derivatives

MIN_VARIANCE_SHARE = 0.2  # of the noise across a fit's gradient, left after shrinking to it: all, in many dimensions
