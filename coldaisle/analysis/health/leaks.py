"""The check of a node's leak sensors."""

from .check import Check, Words

LEAK = Check(
    "leak",
    "fault",
    "coolant_in",
    lambda readings, _: readings["coolant_leak"],
    lambda _: Words(
        "Coolant leak",
        "reported a coolant leak",
        "Go and look now. Switch the node off, close its valves, and check the nodes below it."
        " `coldaisle note repair` ends this ticket.",
    ),
    needs="coolant_leak",
)
