"""The schemes of Huré, Pham and Warin (2020), as published. docs/schemes.md lists each departure."""
