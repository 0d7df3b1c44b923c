"""Rewrites the parts of the manual that come from the code: option tables and examples.

python tools/update_docs.py

A page marks such a part with a line like `<!-- options: rl2 rl2-a2c -->`, `<!-- task options:
bandit -->` or `<!-- example: pendulum.py -->`, and ends it with `<!-- end generated -->`.
`<!-- options beyond rl2: pearl -->` leaves out the options that mean what they do for `rl2`.
"""

import re
from collections import defaultdict
from pathlib import Path

from metarl.core.options import option_fields
from metarl.run import registry
from metarl.run.config import RunOptions

ROOT = Path(__file__).parent.parent
PAGES = sorted(ROOT.glob("docs/*.md"))
PART = re.compile(r"(<!-- ([a-z0-9 ]+):([^\n]*) -->\n).*?<!-- end generated -->\n", re.DOTALL)


def shown(value):
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    return (
        f"{value:g}" if isinstance(value, float) else "none" if value in ("", None) else str(value)
    )


def option_table(prefix, owners, known=()):
    """A row for each option of these named dataclasses, saying whose it is unless all have it."""
    rows, known = defaultdict(list), {(field.name, field.metadata["help"]) for field in known}
    for owner, options in owners.items():
        for field in option_fields(options):
            if (field.name, field.metadata["help"]) not in known:
                rows[field.name, shown(field.default), field.metadata["help"]].append(f"`{owner}`")
    names = list(dict.fromkeys(name for name, _, _ in rows))
    lines = ["| Option | Default | Meaning |", "|---|---|---|"]
    for (name, default, meaning), users in sorted(rows.items(), key=lambda r: names.index(r[0][0])):
        whose = "" if len(users) == len(owners) else f" ({', '.join(users)})"
        lines.append(f"| `--{prefix}{name.replace('_', '-')}` | {default} | {meaning}{whose} |")
    return "\n".join(lines)


def task_class(name):
    return registry.find(name, "tasks", registry.TASKS | registry.FEW_SHOT_TASKS, "metarl.envs")


def part(kind, names):
    if kind == "example":
        return f"```python\n{(ROOT / 'examples' / names[0]).read_text('utf-8')}```"
    if kind == "task options":
        return option_table("tasks.", {name: task_class(name) for name in names})
    if kind == "run options":
        return option_table("", {"": RunOptions})
    _, _, other = kind.partition(" beyond ")
    known = option_fields(registry.agent_class(other).Config) if other else ()
    configs = {name: registry.agent_class(name).Config for name in names}
    return option_table("agent.", configs, known)


def updated(text):
    return PART.sub(
        lambda m: f"{m[1]}\n{part(m[2], m[3].split())}\n\n<!-- end generated -->\n", text
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text("utf-8")), "utf-8")
