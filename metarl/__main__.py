from .commands.cli import program

raise SystemExit(program())
