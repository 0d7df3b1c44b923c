"""Signs of life from the episodes that this process plays, which tell slow from stuck."""

beats = 0


def beat() -> None:
    global beats
    beats += 1
