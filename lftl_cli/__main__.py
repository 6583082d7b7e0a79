from lftl_cli.main import main

main(prog_name="lftl")
