"""Measures an unchanged program, for `taut profile`.

`launching` starts the program in an interpreter of its own, `timing` follows its calls, `readings` asks what would
compile, and `verdicts` joins the answers. NumPy is not imported before the program starts, since a program may first
set variables that NumPy reads.
"""
