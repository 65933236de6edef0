"""What a sweep runs and how: the function or program, its options, and the spec that workers get."""
