"""Schedules decide how stages run on a class of target, and so turn the stage IR into the loop IR."""
