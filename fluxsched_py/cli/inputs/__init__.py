"""What users give the commands: job options, start times, config files and machines."""
