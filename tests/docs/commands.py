"""The reference's command section. `python -m tests.docs.commands` writes it from the help."""

import re
from pathlib import Path

import click

from rmo_dask.cli.main import rmo

REFERENCE = Path(__file__).parents[2] / "docs/reference.md"
GENERATED = re.compile(r"(?<=tests.docs.commands -->\n).*(?=<!-- end -->)", re.DOTALL)
LEAST_SHARED = 3  # commands that have an option, for it to be described once


def commands(group=rmo, parent=None):
    """The context of each command that has no subcommands."""
    parent = parent or click.Context(group, info_name="rmo")
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        context = click.Context(command, parent, name)
        yield from commands(command, context) if isinstance(command, click.Group) else [context]


def _options(context):
    options = [param for param in context.command.params if isinstance(param, click.Option)]
    return [option.get_help_record(context) for option in options]


def _table(options):
    rows = [f"`{usage}` | {' '.join(meaning.split())}" for usage, meaning in options]
    rows = [re.sub(r"(?<! )\|", r"\\|", row) for row in rows]
    return "| Option | Meaning |\n|---|---|\n" + "\n".join(f"| {row} |" for row in rows)


def _section(context, shared):
    usage = [context.command_path, *context.command.collect_usage_pieces(context)[1:]]
    options = _options(context)
    own = [option for option in options if option not in shared]
    others = [f"`{option[0].split()[0]}`" for option in options if option in shared]
    parts = [
        f"### `{' '.join(usage)}`",
        " ".join(context.command.help.split()),
        own and _table(own),
        others and f"Shared options: {', '.join(others)}.",
    ]
    return "\n\n".join(filter(None, parts))


def command_reference():
    contexts = list(commands())
    options = [option for context in contexts for option in _options(context)]
    optional = dict.fromkeys(option for option in options if "[required]" not in option[1])
    shared = [option for option in optional if options.count(option) >= LEAST_SHARED]
    sections = [_section(context, shared) for context in contexts]
    return "\n\n".join(["### Shared options", _table(shared), *sections]) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(GENERATED.sub(lambda _: command_reference(), REFERENCE.read_text()))
