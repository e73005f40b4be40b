from jitcore.cli import main

main(prog_name="jitcore")
