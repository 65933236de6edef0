"""Run a function or a program over many parameter combinations, and get one table back."""
