"""What everything else rests on: the Task protocol, the Record, settings, errors and files."""
