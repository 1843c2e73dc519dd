"""What every command shares: flags, logging, and exit status 2 for a user's mistake."""

import errno
import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from absl import flags

from hiconcept_jax.app import termination
from hiconcept_jax.app.config_files import load_settings, presets
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.base.errors import (
    UserError,
    is_out_of_memory,
    local_path,
    require,
    unknown_choice,
)
from hiconcept_jax.base.printing import printable
from hiconcept_jax.cli.process import collect_seldom, keep_freed_memory

_OVERRIDE = "--config."
_SHORT_FLAGS = {"model": "model.name", "data": "data.source", "labels": "model.labels"}
SOURCE_FLAGS = {
    "model": "A Hub id, a model's folder or a server's URL. Short for --config.model.name.",
    "labels": "The classes of a zero-shot, chat or served model, as a,b,c.",
    "data": "A file of texts, or a Hub data set. Short for --config.data.source.",
}


class Call(NamedTuple):
    flags: flags.FlagValues
    overrides: dict[str, str]  # From --config.KEY=VALUE.

    def required(self, name: str) -> str:
        flag = self.flags[name]
        require(flag.value, f"--{name} is required. {flag.help}")
        return str(flag.value)

    def workdir(self) -> Path:
        """A shell leaves the ~ in --workdir=~/run as it is."""
        return local_path("--workdir", self.required("workdir"))

    @property
    def config(self) -> str:
        """The config's name, which is "custom" where only a model or data was given."""
        if not self.flags.config and self.overrides.keys() & _SHORT_FLAGS.values():
            return "custom"
        require(
            self.flags.config, f"--config is required, or else --model and --data. {CONFIG_HELP}"
        )
        return self.flags.config

    def settings(self) -> Settings:
        return load_settings(self.config, self.overrides)

    def run_settings(self) -> Settings:
        """Returns the settings of the run in --workdir, with this job's cache and hosts."""
        from hiconcept_jax.app.directory import saved_settings

        own = {k: v for k, v in self.overrides.items() if k.startswith(("cache_dir", "hosts."))}
        return saved_settings(self.workdir()).replace(own)


class _Pipe:
    """A stream whose reader may leave, as `head` does, without changing the command's outcome."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


class Command:
    """A function of a `Call`, run as a command. Its docstring and flags make the help.

    The function may return an exit status. `lists` are options that can be repeated.
    """

    def __init__(
        self,
        run: Callable[[Call], int | None],
        options: dict[str, str],
        switches: dict[str, str] | None = None,
        lists: dict[str, str] | None = None,
    ) -> None:
        self._run, self._options, self._switches = run, options, switches or {}
        self._lists = lists or {}
        self.flag_names = (*self._options, *self._lists, *self._switches)

    def __call__(self, arguments: Sequence[str] | None = None) -> int:
        with redirect_stdout(_Pipe(sys.stdout)), redirect_stderr(_Pipe(sys.stderr)):
            return self._status(sys.argv[1:] if arguments is None else arguments)

    def _status(self, arguments: Sequence[str]) -> int:
        if {"--help", "-h"} & set(arguments):
            print(self._help())
            return 0
        _log_to_standard_error()
        keep_freed_memory()
        collect_seldom()
        try:
            with termination.handled():
                return self._run(self.parse(arguments)) or 0
        except termination.Terminated:
            return _fail("Stopped by SIGTERM. Run the same command again to resume.", 143)
        except UserError as error:
            return _fail(str(error), 2)
        except KeyboardInterrupt:
            return _fail("Interrupted. Run the same command again to resume.", 130)
        except OSError as error:
            if error.errno not in _FIXES:
                raise
            return _fail(f"{error}. {_FIXES[error.errno]}", 2)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            cause = str(error).partition("\n")[0] or type(error).__name__
            return _fail(f"Out of memory ({cause}). {_MEMORY_FIX}", 2)

    def parse(self, arguments: Sequence[str]) -> Call:
        values = flags.FlagValues()
        values.set_gnu_getopt()
        for name, text in self._options.items():
            flags.DEFINE_string(name, None, text, flag_values=values)
        for name, text in self._lists.items():
            flags.DEFINE_multi_string(name, [], text, flag_values=values)
        for name, text in self._switches.items():
            flags.DEFINE_bool(name, False, text, flag_values=values)
        overrides, others = {}, [""]
        for argument in arguments:
            if argument.startswith(_OVERRIDE):
                key, equals, value = argument.removeprefix(_OVERRIDE).partition("=")
                require(equals, f"Write {argument}=VALUE, with an equals sign.")
                overrides[key] = value
            else:
                others.append(argument)
        try:
            stray = values(others)[1:]
        except flags.UnrecognizedFlagError as error:
            raise unknown_choice("flag", error.flagname, values) from error
        except flags.Error as error:
            raise UserError(f"{error}. See --help.") from error
        require(not stray, f"Unexpected {' '.join(stray)!r}. Write flags as --NAME=VALUE.")
        for name, key in _SHORT_FLAGS.items():
            if name in self._options and (given := values[name].value) is not None:
                require(
                    overrides.setdefault(key, given) == given,
                    f"--{name} and --config.{key} differ. Give one.",
                )
        return Call(values, overrides)

    def _help(self) -> str:
        described = {f"--{name}=…": text for name, text in (self._options | self._lists).items()}
        described |= {f"--{name}": text for name, text in self._switches.items()}
        footer = []
        if "config" in self._options:
            described["--config.KEY=VALUE"] = "Overrides a setting, such as concepts.count."
            footer = ["", f"Presets: {', '.join(presets())}"]
        lines = [f"  {flag:<20}{text}" for flag, text in described.items()]
        return "\n".join([self._run.__doc__ or "", "", *lines, *footer])


CONFIG_HELP = "A config file, or a preset's name such as imdb."

_MEMORY_FIX = (
    "Lower model.max_length, or the batch of the step that failed: finetune.batch_size, "
    "concepts.batch_size or model.batch_tokens. Or use a smaller model."
)
_FIXES = {
    errno.ENOSPC: "Free some space, or move cache_dir or --workdir, and run again to resume.",
    errno.EDQUOT: "Free some space, or move cache_dir or --workdir, and run again to resume.",
    errno.EACCES: "Check the permissions, or choose another path.",
    errno.EROFS: "Choose a path that can be written to.",
    errno.ENOTDIR: "A file stands where a folder is needed. Choose another path.",
    errno.EEXIST: "A file stands where a folder is needed. Choose another path.",
}


def _fail(message: str, status: int) -> int:
    print(printable(f"error: {message}"), file=sys.stderr)
    return status


def _log_to_standard_error() -> None:
    logger = logging.getLogger("hiconcept_jax")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.handlers[0].setFormatter(_Formatter())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax narrates every save.


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "warning: " * (record.levelno >= logging.WARNING) + printable(record.getMessage())
