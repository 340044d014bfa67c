import sys

from parabolax.cli import main

sys.exit(main())
