"""`python frozen.py MOMENT ARGUMENTS...` runs a command that freezes itself at that moment, to be signalled there."""

import itertools
import os
import signal
import sys

from tunewright.cli import main


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


def freeze_after(owner, name, is_meant=lambda *arguments: True, skipping=0):
    original, calls = getattr(owner, name), itertools.count()

    def patched(*arguments, **options):
        result = original(*arguments, **options)
        if is_meant(*arguments) and next(calls) == skipping:
            freeze()
        return result

    setattr(owner, name, patched)


def arrange(moment):
    if moment == "starting":
        sys.addaudithook(lambda event, details: event == "import" and details[0] == "typer" and freeze())
    elif moment == "migrating":
        from tunewright.database.schema import metadata

        freeze_after(metadata, "create_all")
    elif moment == "storing":
        from tunewright.database import trials

        freeze_after(trials, "store", skipping=1)
    else:
        from tunewright.measure import messages, process

        kind = {"building": messages.Build, "timing": messages.Run}[moment]
        freeze_after(process.Child, "send", lambda child, request: isinstance(request, kind), skipping=2)


if __name__ == "__main__":
    arrange(sys.argv[1])
    main(sys.argv[2:])
