from deepcross.cli import run

run()
