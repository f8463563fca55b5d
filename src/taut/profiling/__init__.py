"""Measures an unchanged program, for `taut profile`.

`launching` starts the program in an interpreter of its own, `timing` follows its calls, `readings` asks what would
compile, `verdicts` joins the answers, and `children` adds other processes. NumPy is not imported before the program
starts, since a program may first set variables that NumPy reads.
"""
