"""Argument parsing and printing only. Commands import the library when they run, not before."""
