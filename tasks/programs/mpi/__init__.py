"""Running a program as an MPI job."""
