"""What users type and save: values on the command line, and files of points."""
