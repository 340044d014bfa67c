"""Methods from the literature, as published. docs/schemes.md and docs/surfaces.md list each departure."""
