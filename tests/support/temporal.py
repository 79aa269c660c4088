"""Temporal as an operator reaches it: its command line, and a run's history."""

import json
import subprocess


def temporal(services, *words):
    command = [services.temporal_binary, *words, "--address", services.temporal_address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def send_signal(services, run, name, *arguments):
    inputs = [word for argument in arguments for word in ("--input", json.dumps(argument))]
    temporal(services, "workflow", "signal", "-w", run, "--name", name, *inputs)


def history(services, run):
    """The events of the workflow's latest execution, as JSON."""
    return json.loads(temporal(services, "workflow", "show", "-w", run, "-o", "json"))["events"]


def event_types(services, run):
    return [event["eventType"].removeprefix("EVENT_TYPE_") for event in history(services, run)]
