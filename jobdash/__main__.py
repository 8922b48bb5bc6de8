from jobdash.cli import main

main(prog_name="jobdash")
