"""Defaults that the command line shows in its help, so this module imports nothing."""

SEED = 42
ATTACK_RATE = 0.001  # the share of real flows that are attacks
