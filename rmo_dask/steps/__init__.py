"""One function for each command, from paths to paths. Commands and jobs both call these."""
