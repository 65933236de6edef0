"""How the user's code travels to a runner, and how a change in it is noticed."""
