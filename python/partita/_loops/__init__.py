"""Turns a loop of the user's into a program that the native module compiles."""
