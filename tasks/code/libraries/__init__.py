"""Objects of scientific libraries whose pickles are no good as they are: not the same for equal objects, or not whole.

No library is imported here unless one of its objects is at hand.
"""
