"""What is read and written: formulas, problem files, tables and stored solutions."""
