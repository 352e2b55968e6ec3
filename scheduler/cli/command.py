"""What every command does with its flags, and what the advice commands do with an internal error.

No flag is dropped silently: one that would have no effect ends the command with status 2.
"""

import re
import traceback
from copy import copy
from pathlib import Path
from typing import Any

from typer import Exit
from typer.core import TyperCommand, TyperOption

from scheduler.model.errors import UserError
from scheduler.model.field_path import quoted

#: Pairs of flags of which one would make the other void, and why.
_EXCLUSIVE = {
    ("-A", "-n"): "choose every namespace or one",
    ("-A", "-f"): "every object in the files is judged, and no other",
    ("--include-system", "-n"): "the namespace is audited whichever it is, and no other",
    ("--include-system", "-f"): "every object in the files is audited, and no other",
    ("-w", "--cluster"): "files do not change, so there is nothing to follow",
    ("-w", "--all"): "a screen that is redrawn cannot scroll, and a pipe gets every team",
}
#: Likewise, except where the kubeconfig and context go into printed kubectl commands.
_OFFLINE = {
    ("--cluster", flag): "--cluster reads files, and contacts no server"
    for flag in ("--kubeconfig", "--context")
}
_PRINTING_COMMANDS = ("explain", "audit")
_STANDARD_INPUT = ("-", "/dev/stdin")


class Command(TyperCommand):
    """A command that refuses flags which are empty, repeated or without effect."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Check the flags, alone and together, and then parse them."""
        # As in kubectl, `-n=shop` names the namespace `shop`, and not `=shop`.
        args = [w for arg in args for w in (arg.split("=", 1) if re.match(r"-\w=", arg) else [arg])]
        given = self._given(ctx, args)
        if "--help" not in given:
            _check_together(self.name, given)
        return super().parse_args(ctx, args)

    def _given(self, ctx: Any, args: list[str]) -> dict[str, list[object]]:
        """Return every value of each flag that was given, by the flag's shortest spelling."""
        options = [each for each in self.get_params(ctx) if isinstance(each, TyperOption)]
        repeatable = [copy(option) for option in options]
        for option in repeatable:
            option.multiple = True
        probe = TyperCommand(self.name, params=[*repeatable], add_help_option=False)
        values, _, _ = probe.make_parser(ctx).parse_args(list(args))
        given = {}
        for option in options:
            if own := values.get(option.name or ""):
                given[flag := min(option.opts, key=len)] = own
                _check_values(flag, own, repeatable=option.multiple)
        return given


class AdviceCommand(Command):
    """A command whose status 1 is an answer, so that a crash must not end it with that."""

    def invoke(self, ctx: Any) -> Any:
        """Run the command, and turn an internal error into a one-line `UserError`."""
        try:
            return super().invoke(ctx)
        except (Exit, UserError):
            raise
        except MemoryError:
            problem = "out of memory"
        except Exception as error:
            *_, (frame, line) = traceback.walk_tb(error.__traceback__)
            where = "/".join(Path(frame.f_code.co_filename).parts[-2:])
            problem = f"internal error: {type(error).__name__}: {str(error)[:200]} ({where}:{line})"
        # Raised out here, where the failed work's memory is free again.
        raise UserError(problem)


def _check_values(flag: str, values: list[object], *, repeatable: bool) -> None:
    """Refuse conflicting values, and an empty one, which is most often an unset shell variable."""
    if any(not str(value).strip() for value in values):
        raise UserError(f"{flag} has an empty value")
    if not repeatable and len(different := [quoted(str(v)) for v in dict.fromkeys(values)]) > 1:
        raise UserError(f"{flag} takes one value, and was given {different[0]} and {different[1]}")


def _check_together(command: str | None, given: dict[str, list[object]]) -> None:
    exclusive = _EXCLUSIVE | ({} if command in _PRINTING_COMMANDS else _OFFLINE)
    for (one, other), why in exclusive.items():
        if one in given and other in given:
            raise UserError(f"{one} cannot be used with {other}: {why}")
    # `simulate` has no scope: its -n only places the objects of the files.
    for flag in ("--skip-kind", "-n") if command == "simulate" else ("--skip-kind",):
        if flag in given and "-f" not in given:
            raise UserError(f"{flag} does nothing without -f")
    paths = [path for flag in ("-f", "--cluster", "--config") for path in given.get(flag, ())]
    if sum(path in _STANDARD_INPUT for path in paths) > 1:
        raise UserError('standard input can be read once, and "-" is given twice')
