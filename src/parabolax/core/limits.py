"""The largest input that is accepted. Anything past these is refused before any work."""

MAX_DIMENSION = 10_000
MAX_REGION_DIMENSION = 32  # for the methods that solve over a whole region
MAX_MESH_DIMENSION = 3  # for finite differences
MAX_STEPS = 4096
MAX_SOBOL_DIMENSION = 21_201  # normal numbers on a path; SciPy has no more direction numbers
MAX_DATES = 1000  # of exercise
MAX_ASSETS = 2000
MAX_FACTORS = 100  # of lifted Heston
MAX_FORMULA_LENGTH = 20_000  # characters
MAX_FORMULA_DEPTH = 200  # operations inside one another
MAX_FORMULA_VALUES = 4_000_000  # numbers in one vector or matrix
MAX_FILE_FORMULAS = 100_000  # characters in all the formulas of a file
MAX_FILE_VALUES = 50_000_000  # numbers that they read and compute
MAX_BATCH_VALUES = 500_000_000  # numbers that a function of a file computes for a batch of paths
MAX_NESTING = 32  # lists and tables inside one another
MAX_DEFINITIONS = 500  # entries under [let]
MAX_PROBLEM_BYTES = 20_000_000
MAX_TABLE_BYTES = 500_000_000
MAX_WORKBOOK_BYTES = 100_000_000  # unpacked
MAX_WORKBOOK_CELLS = 5_000_000  # that hold something, on one sheet
MAX_BATCH = 100_000  # points in an iteration of a published method
