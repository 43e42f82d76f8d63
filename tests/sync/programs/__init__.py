"""Whole programs, for what only a process of its own can show: forks, signals and exits."""
