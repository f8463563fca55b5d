from taut.cli import main

main(prog_name="taut")
