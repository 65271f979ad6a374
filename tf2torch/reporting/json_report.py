"""The report for programs."""

import dataclasses
import json

from tf2torch.contracts.record import FORMAT_VERSION
from tf2torch.contracts.results import Conversion


def json_report(conversion: Conversion) -> str:
    facts = {"format_version": FORMAT_VERSION, **dataclasses.asdict(conversion)}
    return json.dumps(facts, indent=2, default=str) + "\n"
