"""Measures an unchanged program, for `taut profile`.

`launching` starts the program in an interpreter of its own, `timing` follows its calls, and `verdicts` asks what would
compile. NumPy is not imported before the program starts, since a program may first set variables that NumPy reads.
"""
