"""Run the command line as `python -m hibernate`."""

from hibernate.cli import main

main()
