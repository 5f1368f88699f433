"""A `Choice` on the command line: its readings with what each gives, and on a terminal a question."""

import json
import os
import shlex
import sys
from argparse import Namespace

from segkit.core.errors import InputError
from segkit.data.check import refusal_as_json
from segkit.data.choice import Choice
from segkit.data.offers import Offer, try_readings
from segkit.runtime.console import say


def choose(choice: Choice, arguments: Namespace) -> list[str]:
    """The overrides of the reading that the user picks. Where nobody can be asked, the readings end the command."""
    is_alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
    if not (choice.config and is_alone and hasattr(arguments, "overrides")):
        raise choice
    offers = try_readings(choice, choice.config, choice.trained)
    if as_json := getattr(arguments, "json", False):
        report = choice.report or refusal_as_json(str(choice))
        print(json.dumps(report | {"readings": [offer.as_json() for offer in offers]}))
    listed = "\n\n".join(f"[{number}] {offer.as_text()}" for number, offer in enumerate(offers, 1))
    if as_json or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(f"{choice.question}\n\n{listed}\n\nRun the command again with the keys of the right reading.")
    say(f"{choice.question}\n\n{listed}\n")
    overrides = _ask(offers).reading.overrides()
    say(f"Going on with {shlex.join(overrides)}")
    return overrides


def _ask(offers: list[Offer]) -> Offer:
    by_number = {str(number): offer for number, offer in enumerate(offers, 1)}
    while True:
        print(
            f"Which is right? Type its number, up to {len(offers)}, or Enter to stop: ",
            end="",
            file=sys.stderr,
            flush=True,
        )
        answer = sys.stdin.readline().strip().strip("[].")
        if not answer:
            raise InputError("No reading was chosen.")
        if answer in by_number:
            return by_number[answer]
